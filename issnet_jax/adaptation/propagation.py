"""LP: label propagation over the queries (Liu et al., 2020). Transductive.

It keeps each class's most confident fifth, so it assumes balanced queries.
"""

import jax
import jax.numpy as jnp

from issnet_jax.ops import solve
from issnet_jax.shapes import Features, Logits

_NEIGHBOR_COUNT = 10
_PROPAGATION_WEIGHT = 0.5


def _compute_squared_distances(features: Features) -> jax.Array:
    x = features - features.mean(0)  # centering reduces the cancellation error of the three terms
    squares = jnp.square(x).sum(1)
    return jnp.maximum(squares[:, None] + squares - 2 * jnp.matmul(x, x.T, precision="highest"), 0)


def propagate_labels(features: Features, probabilities: Logits, keep_one_in: int = 5) -> Logits:
    """Returns [n, n_way] scores, propagated over the nearest-neighbor graph of [n, d] `features`.

    Of each class's `probabilities`, only the largest 1 / `keep_one_in` are propagated.
    """
    query_count = len(features)
    is_diagonal = jnp.eye(query_count, dtype=bool)
    distances = jnp.where(is_diagonal, 0, _compute_squared_distances(features))
    # A point is its own nearest neighbor even among identical ones.
    _, nearest = jax.lax.top_k(
        jnp.where(is_diagonal, 1, -distances), min(_NEIGHBOR_COUNT, query_count)
    )
    is_neighbor = (nearest[..., None] == jnp.arange(query_count)).any(1)
    bandwidth = jnp.maximum(jnp.take_along_axis(distances, nearest, 1).mean(), 1e-12)
    weights = jnp.where(is_neighbor | is_neighbor.T, jnp.exp(-distances / (2 * bandwidth)), 0)
    scale = jax.lax.rsqrt(weights.sum(1))
    graph = scale[:, None] * weights * scale

    ranks = probabilities.argsort(0).argsort(0)
    confident = jnp.where(ranks >= query_count * (keep_one_in - 1) // keep_one_in, probabilities, 0)
    return solve(jnp.eye(query_count) - _PROPAGATION_WEIGHT * graph, confident)
