import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.linear_model import Ridge
from sklearn.preprocessing import normalize

from issnet_jax.adaptation.linear import Linear
from issnet_jax.adaptation.propagation import propagate_labels

KEY = jax.random.key(0)


@pytest.mark.parametrize("width", [4, 30], ids=["primal", "dual"])
def test_linear_equal_classes_matches_scikit_learn_ridge(width):
    rng = np.random.default_rng(width)
    support, queries, labels = rng.random((9, width)), rng.random((5, width)), np.arange(9) // 3
    method = Linear(n_way=3)
    scores = method.score(method.fit(support, labels, KEY), queries)

    support, queries = normalize(support), normalize(queries)
    ridge = Ridge(method.ridge * support.var(0).sum()).fit(support, np.eye(3)[labels])
    assert_allclose(scores + 1 / 3, ridge.predict(queries), atol=1e-4)


@pytest.mark.skipif(jax.default_backend() != "cpu", reason="only a CPU has LAPACK")
def test_linear_and_propagation_under_vmap_never_batch_lapack_calls():
    """A batched LAPACK call could deadlock the worker threads."""

    def compute_scores(features):
        state = Linear(2).fit(features, np.arange(12) % 2, KEY)
        return propagate_labels(features, Linear(2).score(state, features))

    program = (
        jax.jit(jax.vmap(jax.vmap(compute_scores)))
        .lower(np.zeros((2, 3, 12, 20), np.float32))
        .as_text()
    )
    calls = [line for line in program.splitlines() if "custom_call @lapack" in line]
    assert len(calls) >= 3
    assert all(": (tensor<12x12xf32>" in line for line in calls)
