"""Table 1's classical baselines, against NumPy."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

from issnet_jax.extensions import matchingnet, protonet, relationnet
from issnet_jax.losses import StudentOutputs
from issnet_jax.steps.added_losses import LossContext
from tests.support import formulas, inputs

KEY, N_WAY, N_SHOT = jax.random.key(0), 3, 2
RNG = np.random.default_rng(0)
FEATURES, MAPS = (RNG.normal(size=shape).astype(np.float32) for shape in [(11, 6), (11, 2, 2, 4)])
LABELS, SUPPORT, QUERIES = np.arange(11) % N_WAY, slice(6), slice(6, None)
CONTEXT = LossContext(
    StudentOutputs(FEATURES, FEATURES, LABELS + 40, (MAPS,)), None, KEY, N_WAY, N_SHOT
)


def compute_class_means(x):
    return np.stack([x[SUPPORT][LABELS[SUPPORT] == label].mean(0) for label in range(N_WAY)])


def compute_protonet_probabilities():
    return formulas.softmax(
        -((FEATURES[QUERIES, None] - compute_class_means(FEATURES)) ** 2).sum(-1)
    )


def compute_matchingnet_probabilities():
    normalized = FEATURES / np.linalg.norm(FEATURES, axis=1, keepdims=True)
    attention = formulas.softmax(20 * normalized[QUERIES] @ normalized[SUPPORT].T)
    return np.stack([attention[:, LABELS[SUPPORT] == c].sum(1) for c in range(N_WAY)], 1)


@pytest.mark.parametrize(
    ("method", "loss", "compute_expected"),
    [
        (protonet.ProtoNet, protonet.Loss, compute_protonet_probabilities),
        (matchingnet.MatchingNet, matchingnet.Loss, compute_matchingnet_probabilities),
    ],
)
def test_baseline_on_features_matches_numpy_scores_and_loss(method, loss, compute_expected):
    scores = jax.jit(method(N_WAY).solve)(CONTEXT.episode(FEATURES), KEY)
    assert_allclose(formulas.softmax(scores), compute_expected(), rtol=1e-3, atol=1e-7)
    expected = formulas.cross_entropy(np.log(compute_expected()), LABELS[QUERIES])
    assert_allclose(jax.jit(loss().apply)({}, CONTEXT), expected, rtol=1e-4)


def compute_relation_scores(variables, train):
    """Returns the scores as in Sung et al., from each concatenated pair of class and query maps."""
    weights = variables["params"]

    def apply_norm_relu(x, name):
        stats, scale, bias = (
            variables["batch_stats"][name],
            *map(weights[name].get, ["scale", "bias"]),
        )
        mean, var = (
            (x.mean((0, 1, 2)), x.var((0, 1, 2))) if train else (stats["mean"], stats["var"])
        )
        return np.maximum((x - mean) / np.sqrt(var + 1e-5) * scale + bias, 0)

    x = np.stack(
        [np.concatenate([c, q], -1) for q in MAPS[QUERIES] for c in compute_class_means(MAPS)]
    )
    pair_kernel = np.concatenate(np.split(weights["conv1"]["kernel"], 2, -1), 2)
    x = apply_norm_relu(formulas.convolve(x, pair_kernel, padding=1), "norm1")
    x = apply_norm_relu(formulas.convolve(x, weights["conv2"]["kernel"], padding=1), "norm2").mean(
        (1, 2)
    )
    x = np.maximum(x @ weights["hidden"]["kernel"] + weights["hidden"]["bias"], 0)
    return (x @ weights["output"]["kernel"] + weights["output"]["bias"]).reshape(-1, N_WAY)


def test_relationnet_on_maps_matches_numpy_scores_and_loss():
    module = relationnet.Relation()
    variables = inputs.create_variables(module, CONTEXT)

    @jax.jit
    def compute_scores_and_loss(variables):
        features = module.apply(variables, MAPS, method=module.features)
        scores = relationnet.RelationNet(N_WAY, variables).solve(CONTEXT.episode(features), KEY)
        return scores, module.apply(variables, CONTEXT, mutable=["batch_stats"])[0]

    scores, loss = compute_scores_and_loss(variables)
    assert_allclose(scores, compute_relation_scores(variables, train=False), atol=1e-4)
    expected = formulas.cross_entropy(
        compute_relation_scores(variables, train=True), LABELS[QUERIES]
    )
    assert_allclose(loss, expected, rtol=1e-4)
