"""Fits a metric on `windows` descriptors to a support: a whitening and a weight for each block.

Only the first map's covariances are whitened: on later maps it costs as much, and gains nothing.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from issnet_jax.adaptation import moments
from issnet_jax.adaptation.alignment import MAX_ALIGNED_EXAMPLES, compute_kernel_alignment
from issnet_jax.adaptation.method import State
from issnet_jax.adaptation.prototypes import unit_length
from issnet_jax.adaptation.window_descriptors import WINDOW_STDS, WindowLayout
from issnet_jax.shapes import Features, Labels

_LAYER_PRIORS = (1.5, 1.0, 0.5, 0.4)
# The homogeneities that select the narrowest and the widest window, and the standard deviation of
# the preference, where those two windows are 1 apart.
_HOMOGENEITY_RANGE, _PREFERENCE_STD = (0.45, 0.8), 0.25
# The exponent of the kernel alignment reaches half of its maximum at this many degrees of freedom.
_MAX_SELECTIVITY, _HALF_SELECTIVITY_DOF = 20.0, 5.0
_SHRINKAGE, _WHITENING_STEPS = 0.2, 10  # the shrinkage is a fraction of the mean eigenvalue


@jax.default_matmul_precision("highest")
def fit_window_metric(layout: WindowLayout, support: Features, labels: Labels, n_way: int) -> State:
    """Returns the state that `apply_window_metric` takes.

    Args:
        layout: The layout of the descriptors.
        support: The [n, d] descriptors of the examples.
        labels: Their classes.
        n_way: The number of classes, each of which has an example.
    """
    layers, probes = layout.split_blocks(support)
    whitening = compute_whitening(layers[0])
    layers[0] = _whiten_roots(layers[0], whitening)
    variances = jnp.stack([x.var(0).sum(-1) for x in layers])
    log_weights = np.log(_LAYER_PRIORS)[:, None] + compute_window_log_prior(probes)
    if n_way < len(labels) <= MAX_ALIGNED_EXAMPLES:  # at one shot, alignment only favors noise
        one_hot_labels, dof = jax.nn.one_hot(labels, n_way), len(labels) - n_way
        align_windows = jax.vmap(compute_kernel_alignment, (1, None))
        alignments = jnp.stack([align_windows(x, one_hot_labels) for x in layers])
        selectivity = _MAX_SELECTIVITY * dof / (dof + _HALF_SELECTIVITY_DOF)
        log_weights += selectivity * jnp.log(jnp.maximum(alignments, 1e-6))
    # Each block's share of the support's variance is its weight.
    scales = jnp.sqrt(jax.nn.softmax(log_weights, axis=None) / (variances + 1e-4))
    return {"whitening": whitening, "scales": scales}


@jax.default_matmul_precision("highest")
def apply_window_metric(layout: WindowLayout, state: State, descriptors: Features) -> Features:
    """Returns `descriptors` of `layout`, whitened and scaled as in `state`, without the probes."""
    layers = layout.split_blocks(descriptors).layers
    layers[0] = _whiten_roots(layers[0], state["whitening"])
    scaled = [x * scales[:, None] for x, scales in zip(layers, state["scales"], strict=True)]
    return jnp.concatenate([x.reshape(len(descriptors), -1) for x in scaled], 1)


def compute_whitening(roots: Array) -> Array:
    """Returns, for each window, the inverse square root of the mean of the packed `roots`.

    `roots` is [n, windows, size]. The mean is scaled to unit trace, and shrunk toward the identity.
    """
    mean = moments.unpack_symmetric(roots.mean(0))
    order = mean.shape[-1]
    mean /= jnp.abs(jnp.trace(mean, axis1=1, axis2=2))[:, None, None] + 1e-12
    shrunk = (mean + _SHRINKAGE / order * jnp.eye(order)) / (1 + _SHRINKAGE)
    return moments.iterate_matrix_sqrt(shrunk, _WHITENING_STEPS)[1]


def _whiten_roots(roots: Array, whitening: Array) -> Array:
    """Returns W R W at unit length, for each packed root R and its window's whitening W."""
    x = jnp.einsum("nwij,wjk->wnik", moments.unpack_symmetric(roots), whitening)
    x = jnp.einsum("wnik,wil->wnkl", x, whitening)
    return unit_length(moments.pack_symmetric(x).swapaxes(0, 1))


def compute_homogeneity(probes: Array) -> Array:
    """Returns how much more an image's center resembles its own surround than another image's.

    It is 1 minus the ratio of those mean squared distances, in the [n, 2, channels] `probes`: near
    1 for textures, and near 0 for objects on unrelated backgrounds.
    """
    centers, surrounds, count = probes[:, 0], probes[:, 1], len(probes)
    own = jnp.square(centers - surrounds).sum(1).mean()
    all_pairs = probes.var(0).sum() + jnp.square(centers.mean(0) - surrounds.mean(0)).sum()
    others = (count * all_pairs - own) / (count - 1)
    return 1 - own / jnp.maximum(others, 1e-6)


def compute_window_log_prior(probes: Array) -> Array:
    """Returns the log weight of each window, which favors wide ones for homogeneous `probes`."""
    low, high = _HOMOGENEITY_RANGE
    preferred = jnp.clip((compute_homogeneity(probes) - low) / (high - low), 0, 1)
    return -jnp.square((np.linspace(0, 1, len(WINDOW_STDS)) - preferred) / _PREFERENCE_STD) / 2
