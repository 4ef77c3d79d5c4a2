import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

from issnet_jax.adaptation.propagation import propagate_labels
from tests.support import formulas


@pytest.mark.parametrize("count", [1, 2, 7, 10, 33])
def test_propagate_labels_any_query_count_matches_closed_form(count):
    rng = np.random.default_rng(count)
    features, probabilities = rng.random((count, 6)), formulas.softmax(rng.normal(size=(count, 3)))

    distances = ((features[:, None] - features) ** 2).sum(-1)
    pairs = [(i, j) for i in range(count) for j in distances[i].argsort()[:10]]
    bandwidth = np.mean([distances[pair] for pair in pairs]) or 1
    weights = np.zeros((count, count))
    for i, j in pairs:
        weights[i, j] = weights[j, i] = np.exp(-distances[i, j] / (2 * bandwidth))
    graph = weights / np.sqrt(np.outer(weights.sum(1), weights.sum(1)))
    confident = probabilities.copy()
    for column in confident.T:
        column[column.argsort()[: int(0.8 * count)]] = 0

    expected = np.linalg.inv(np.eye(count) - 0.5 * graph) @ confident
    assert_allclose(jax.jit(propagate_labels)(features, probabilities), expected, atol=1e-5)


@pytest.mark.parametrize("value", [0.0, 0.37])
def test_propagate_labels_identical_features_returns_finite_scores(value):
    probabilities = formulas.softmax(np.random.default_rng(0).normal(size=(33, 3)))
    scores = jax.jit(propagate_labels)(np.full((33, 6), value), probabilities)
    assert np.isfinite(scores).all()
    assert (scores.max(0) >= probabilities.max(0)).all()  # propagation only adds
