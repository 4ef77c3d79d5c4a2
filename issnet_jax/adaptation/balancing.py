"""Removes a ridge regression's bias toward the classes that have more examples.

A ridge on wide features interpolates its support, so class weights hardly affect it. Its
leave-one-out scores show the bias that affects queries.
"""

import jax
import jax.numpy as jnp
from jax import Array

# A class's only example is taken to have at most this fraction of its variance as noise.
_MAX_NOISE_FRACTION = 0.8


def compute_balanced_weights(one_hot_labels: Array) -> Array:
    """Returns a weight for each row of `one_hot_labels`. Each class's weights sum to 1 / n_way."""
    return (one_hot_labels / one_hot_labels.sum(0)).mean(1)


def compute_held_out_scores(
    one_hot_labels: Array, residuals: Array, leverage_complements: Array
) -> Array:
    """Returns the [n, n_way] scores that a ridge would give unseen images like its examples.

    They are the leave-one-out scores. A class's only example cannot be left out, so its score
    loses just the part that fits noise, whose variance is estimated from the other classes.

    Args:
        one_hot_labels: [n, n_way] labels of the examples.
        residuals: [n, n_way] centered labels minus the scores of the balanced ridge.
        leverage_complements: [n] 1 minus each example's leverage.
    """
    weights = compute_balanced_weights(one_hot_labels)
    is_single = one_hot_labels @ one_hot_labels.sum(0) == 1
    # The variance of each example that the others do not explain, up to a common factor.
    variances = (1 / jnp.maximum(leverage_complements, 1e-7) - 1) / weights
    pooled = (weights * variances).sum(where=~is_single) / (weights.sum(where=~is_single) + 1e-12)
    noise = jnp.where(is_single, jnp.minimum(pooled, _MAX_NOISE_FRACTION * variances), variances)
    targets = one_hot_labels - 1 / one_hot_labels.shape[1]
    return targets - residuals * (1 + noise * weights)[:, None]


@jax.default_matmul_precision("highest")
def compute_score_correction(one_hot_labels: Array, held_out_scores: Array) -> tuple[Array, Array]:
    """Returns a gain and a bias for each class's score, from `held_out_scores` of the examples.

    They center the score on its class-balanced mean, and divide it by its margin, shrunk halfway
    to the mean margin. If the classes of `one_hot_labels` are equal in size, they change nothing.
    """
    counts = one_hot_labels.sum(0)
    class_scores = (one_hot_labels / counts).T @ held_out_scores
    centers = class_scores.mean(0)
    margins = jnp.maximum(jnp.diag(class_scores) - centers, 1e-4)
    gains = 2 * margins.mean() / (margins + margins.mean())
    is_equal = counts.min() == counts.max()
    return jnp.where(is_equal, 1, gains), jnp.where(is_equal, 0, -gains * centers)
