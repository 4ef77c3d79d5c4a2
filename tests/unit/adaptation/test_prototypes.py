import jax
import numpy as np
from numpy.testing import assert_allclose

from issnet_jax.adaptation.prototypes import Prototypes

KEY = jax.random.key(0)


def test_prototypes_unequal_shots_matches_bias_corrected_distances():
    rng = np.random.default_rng(0)
    support, queries, labels = rng.random((6, 8)), rng.random((5, 8)), np.array([0, 1, 1, 2, 2, 2])
    method = Prototypes(n_way=3)
    scores = method.score(method.fit(support, labels, KEY), queries)

    support, queries = (x / np.linalg.norm(x, axis=1, keepdims=True) for x in (support, queries))
    means = np.array([support[labels == label].mean(0) for label in range(3)])
    distances = ((queries[:, None] - means) ** 2).sum(-1)
    distances -= ((support - means[labels]) ** 2).sum() / (6 - 3) / np.bincount(labels)
    assert_allclose(scores - scores[:, :1], distances[:, :1] - distances, atol=1e-6)
