"""Measures how well a block of a descriptor separates the classes of a support."""

import jax
import jax.numpy as jnp
from jax import Array

from issnet_jax.adaptation.balancing import compute_balanced_weights
from issnet_jax.shapes import Features

# With more examples than this, the regression finds the useful blocks by itself.
MAX_ALIGNED_EXAMPLES = 256


@jax.default_matmul_precision("highest")
def compute_kernel_alignment(features: Features, one_hot_labels: Array) -> Array:
    """Returns the centered kernel alignment (Cortes et al., 2012), with equal class weights.

    It is the cosine between the centered Gram matrices of [n, d] `features` and [n, n_way]
    `one_hot_labels`. At one shot it favors features that make all the examples equidistant.
    """
    weights = compute_balanced_weights(one_hot_labels)
    roots = jnp.sqrt(len(one_hot_labels) * weights)[:, None]
    x, y = (roots * (a - weights @ a) for a in (features, one_hot_labels))
    gram, label_gram = x @ x.T, y @ y.T
    return (gram * label_gram).sum() / (jnp.linalg.norm(gram) * jnp.linalg.norm(label_gram) + 1e-12)
