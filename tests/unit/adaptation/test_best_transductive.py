import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.kernel_ridge import KernelRidge

from issnet_jax.adaptation import best_transductive
from issnet_jax.adaptation.best import Best
from issnet_jax.adaptation.best_transductive import BestTransductive
from tests.support.clusters import BLOCKS, sample_clusters

KEY = jax.random.key(0)


def test_leave_one_out_predictor_weighted_points_matches_kernel_ridge():
    rng = np.random.default_rng(0)
    x, targets, weights = (
        rng.normal(size=(7, 4)),
        rng.normal(size=(7, 2)),
        rng.uniform(1, 3, 7),
    )
    predicted = best_transductive._build_leave_one_out_predictor(x @ x.T, 1.5 / weights) @ targets
    for index, is_kept in enumerate(~np.eye(7, dtype=bool)):
        ridge = KernelRidge(alpha=1.5).fit(x[is_kept], targets[is_kept], weights[is_kept])
        assert_allclose(predicted[index], ridge.predict(x)[index], atol=1e-4)


def test_best_transductive_clusters_beats_best_if_balanced_and_keeps_accuracy_otherwise():
    run_episode = jax.jit(lambda m, x, y, queries: m.score(m.fit(x, y, KEY), queries).argmax(1))

    def measure_accuracy(method_class, counts):
        is_correct = []
        for seed in range(30):
            support, labels = sample_clusters([1] * 3, seed, 0.3)
            queries, query_labels = sample_clusters(counts, 100 + seed, 0.3)
            predictions = run_episode(
                method_class(3, blocks=BLOCKS[:1]), support[:, :6], labels, queries[:, :6]
            )
            is_correct.append(np.asarray(predictions) == query_labels)
        return 100 * np.mean(is_correct)

    assert (
        measure_accuracy(BestTransductive, [15, 15, 15]) > measure_accuracy(Best, [15, 15, 15]) + 2
    )
    assert measure_accuracy(BestTransductive, [27, 12, 6]) > measure_accuracy(Best, [27, 12, 6]) - 1


@pytest.mark.parametrize("query_count", [1, 2, 5])
def test_best_transductive_single_class_or_identical_queries_stays_correct_and_finite(query_count):
    method = BestTransductive(3, blocks=BLOCKS)
    (support, labels), (queries, _) = (
        sample_clusters([3] * 3, 0, 0.05),
        sample_clusters([0, query_count], 1, 0.05),
    )
    run_episode = jax.jit(lambda x, queries: method.score(method.fit(x, labels, KEY), queries))
    assert run_episode(support, queries).argmax(1).tolist() == [1] * query_count
    assert np.isfinite(run_episode(np.ones_like(support), np.ones_like(queries))).all()
