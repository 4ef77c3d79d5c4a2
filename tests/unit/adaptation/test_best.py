"""`best`, against NumPy and scikit-learn."""

import jax
import numpy as np
from numpy.testing import assert_allclose
from sklearn.linear_model import Ridge
from sklearn.preprocessing import normalize

from issnet_jax.adaptation.best import Best
from tests.support.clusters import BLOCKS, sample_clusters

KEY = jax.random.key(0)


def test_best_small_support_matches_ridge_on_alignment_weighted_blocks():
    (support, labels), (queries, _) = (
        sample_clusters([4] * 3, 0, 0.5),
        sample_clusters([2] * 3, 1, 0.5),
    )
    method = Best(3, blocks=BLOCKS)
    scores = method.score(method.fit(support, labels, KEY), queries)

    centering = np.eye(12) - 1 / 12
    label_gram = centering @ (labels[:, None] == labels) @ centering
    grams = [centering @ x @ x.T @ centering for x in (support[:, :6], support[:, 6:])]
    alignments = np.array([np.trace(gram @ label_gram) / np.linalg.norm(gram) for gram in grams])
    assert alignments[0] > alignments[1]
    support, queries = (
        normalize(x * np.repeat(alignments**4, [6, 10])) for x in (support, queries)
    )
    ridge = Ridge(0.25 * support.var(0).sum()).fit(support, np.eye(3)[labels])
    assert_allclose(scores + 1 / 3, ridge.predict(queries), atol=1e-4)
