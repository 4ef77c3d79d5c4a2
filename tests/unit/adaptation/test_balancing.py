"""Supports with unequal classes, against scikit-learn's ridge and on simulated features."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.linear_model import Ridge
from sklearn.preprocessing import normalize

from issnet_jax.adaptation.best import Best
from issnet_jax.adaptation.descriptors import DescriptorBlock
from issnet_jax.adaptation.linear import Linear
from issnet_jax.adaptation.prototypes import Prototypes

KEY = jax.random.key(0)
compute_scores = jax.jit(lambda m, x, labels, queries: m.score(m.fit(x, labels, KEY), queries))


@pytest.mark.parametrize("width", [4, 30], ids=["primal", "dual"])
def test_linear_unequal_classes_matches_ridge_with_leave_one_out_correction(width):
    rng, labels = np.random.default_rng(width), np.repeat([0, 1, 2], [6, 3, 2])
    support = normalize(rng.random((11, width)) + np.eye(3, width)[labels])
    queries, targets = normalize(rng.random((5, width))), np.eye(3)[labels] - 1 / 3
    weights = 11 / 3 / np.bincount(labels)[labels]
    ridge = Ridge(0.25 * np.cov(support.T, aweights=weights, bias=True).trace())

    held_out = np.concatenate(
        [
            ridge.fit(support[is_kept], targets[is_kept], weights[is_kept]).predict(
                support[~is_kept]
            )
            for is_kept in ~np.eye(11, dtype=bool)
        ]
    )
    class_scores = np.stack([held_out[labels == label].mean(0) for label in range(3)])
    centers = class_scores.mean(0)
    margins = np.diag(class_scores) - centers
    scores = ridge.fit(support, targets, weights).predict(queries)
    expected = (scores - centers) / (margins / margins.mean() / 2 + 1 / 2)
    assert_allclose(compute_scores(Linear(3), support, labels, queries), expected, atol=1e-4)


@pytest.mark.parametrize("minority_count", [1, 3])
@pytest.mark.parametrize(
    "method",
    [Linear(2), Prototypes(2), Best(2, blocks=(DescriptorBlock(200, 1.0),))],
    ids=lambda m: m.name,
)
def test_method_imbalanced_support_has_similar_recall_per_class(method, minority_count):
    rng, recalls = np.random.default_rng(0), []
    labels, query_labels = np.repeat([0, 1], [24, minority_count]), np.repeat([0, 1], 50)
    for _ in range(20):
        means = rng.normal(0, 0.3, (2, 200)) + 1
        support, queries = (
            means[y] + rng.normal(size=(len(y), 200)) for y in (labels, query_labels)
        )
        predictions = np.asarray(compute_scores(method, support, labels, queries)).argmax(1)
        recalls.append((predictions == query_labels).reshape(2, -1).mean(1))
    majority_recall, minority_recall = np.mean(recalls, 0)
    assert minority_recall > 0.7
    assert minority_recall == pytest.approx(majority_recall, abs=0.12)
