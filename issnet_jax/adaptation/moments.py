"""Channel moments of a backbone's maps, under spatial windows and averaged over views of an image.

Saved classifiers store descriptors that are built from these, so their values must not change.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from issnet_jax.models.backbone import Backbone
from issnet_jax.shapes import FeatureMaps, Features, Images

_MAX_CHANNELS = 64  # a wider map is projected onto this many
_ZOOM_FRACTION = 0.625  # the fraction of the side that a zoomed view shows
_SQRT_STEPS = 4
# Most objects have a canonical orientation, but cells and aerial images have none.
_UPRIGHT_WEIGHT = 2 / 3


class ViewTransform(NamedTuple):
    """One view of an image: its center if `zoomed`, rotated by `quarter_turns`, then `flipped`."""

    zoomed: bool
    flipped: bool
    quarter_turns: int

    def __call__(self, images: Images) -> Images:
        """Returns this view of each of `images`, at their own size."""
        if self.zoomed:
            margin = round(images.shape[1] * (1 - _ZOOM_FRACTION) / 2)
            inner = images[:, margin:-margin, margin:-margin]
            images = jax.image.resize(inner, images.shape, "cubic").clip(0, 1)
        images = jnp.rot90(images, self.quarter_turns, (1, 2))
        return images[:, :, ::-1] if self.flipped else images


def average_over_views(
    compute_moments: Callable[[Images], Any], images: Images, transforms: Sequence[ViewTransform]
) -> Any:
    """Returns the weighted mean of the pytree `compute_moments` over `transforms` of `images`."""
    if len(transforms) == 1:  # outside a loop, a network runs faster
        return compute_moments(transforms[0](images))
    is_upright = np.array([not transform.quarter_turns for transform in transforms])
    weights = np.where(is_upright, _UPRIGHT_WEIGHT, 1 - _UPRIGHT_WEIGHT)
    weights /= np.where(is_upright, is_upright.sum(), (~is_upright).sum())

    def accumulate_view(total: Any, item: tuple[Images, Array]) -> tuple[Any, None]:
        view, weight = item
        return jax.tree.map(lambda t, x: t + weight * x, total, compute_moments(view)), None

    zeros = jax.tree.map(jnp.zeros_like, jax.eval_shape(compute_moments, images))
    views = jnp.stack([transform(images) for transform in transforms])
    return lax.scan(accumulate_view, zeros, (views, jnp.array(weights / weights.sum())))[0]


def list_output_widths(backbone: Backbone) -> tuple[int, list[int]]:
    """Returns the feature count of `backbone`, and the channel count of each of its maps."""
    images = jax.ShapeDtypeStruct((1, backbone.image_size, backbone.image_size, 3), "float32")
    features, maps = jax.eval_shape(Backbone.features_and_maps, backbone, images)
    return features.shape[-1], [x.shape[-1] for x in maps]


def count_projected_channels(channel_count: int) -> int:
    """Returns the order of the covariance matrix of a map with `channel_count` channels."""
    return min(channel_count, _MAX_CHANNELS)


def count_triangle_elements(channel_count: int) -> int:
    """Returns the size of `compute_covariance_sqrt` for a map with `channel_count` channels."""
    return math.comb(count_projected_channels(channel_count) + 1, 2)


def build_gaussian_window(side: int, std: float) -> np.ndarray:
    """Returns [`side`**2] weights that sum to 1 around the center; uniform if `std` is infinite.

    `std` is a fraction of the side.
    """
    profile = np.exp(-np.square(((np.arange(side) + 0.5) / side - 0.5) / std) / 2)
    return (np.outer(profile, profile) / profile.sum() ** 2).astype("float32").ravel()


def flatten_maps(maps: FeatureMaps) -> Array:
    """Returns `maps` as float32 [n, pixels, channels], computed once for all their consumers."""
    return lax.optimization_barrier(maps).astype("float32").reshape(len(maps), -1, maps.shape[-1])


@jax.default_matmul_precision("highest")
def compute_channel_moments(maps: FeatureMaps, stds: Sequence[float]) -> list[tuple[Array, Array]]:
    """Returns the first and second moments of the channels of `maps`, for each window of `stds`."""
    x, channels = flatten_maps(maps), maps.shape[-1]
    if channels > _MAX_CHANNELS:
        # Channels have no order, so a cosine basis mixes them as a random one would.
        frequencies = np.arange(1, _MAX_CHANNELS + 1)
        angles = np.outer(np.arange(channels) + 0.5, frequencies) * np.pi / channels
        x @= np.cos(angles).astype("float32")
    windows = [build_gaussian_window(maps.shape[1], std) for std in stds]
    return [(window @ x, (x * window[:, None]).mT @ x) for window in windows]


@jax.default_matmul_precision("highest")
def iterate_matrix_sqrt(matrices: Array, step_count: int) -> tuple[Array, Array]:
    """Returns the square roots of `matrices` and their inverses, by Newton-Schulz iteration.

    The eigenvalues must be in [0, 1]. Within `step_count` steps, small ones converge last.
    """
    root, eye = matrices, jnp.eye(matrices.shape[-1])
    inverse = eye
    for _ in range(step_count):
        step = (3 * eye - inverse @ root) / 2
        root, inverse = root @ step, step @ inverse
    return root, inverse


def compute_covariance_sqrt(means: Array, products: Array) -> Features:
    """Returns an approximate square root of the covariance of `means` and `products`, packed.

    A few Newton-Schulz steps reduce the ratio between its large and small eigenvalues.
    """
    covariance = products - means[:, None] * means[:, :, None]
    # No eigenvalue exceeds the trace, unless a flat image leaves nothing but rounding errors.
    floor = 1e-4 * jnp.trace(products, axis1=1, axis2=2) + 1e-12
    covariance /= jnp.maximum(jnp.trace(covariance, axis1=1, axis2=2), floor)[:, None, None]
    return pack_symmetric(iterate_matrix_sqrt(covariance, _SQRT_STEPS)[0])


def pack_symmetric(matrices: Array) -> Array:
    """Returns the upper triangles of symmetric `matrices`, scaled to keep their inner products."""
    rows, columns = np.triu_indices(matrices.shape[-1])
    return matrices[..., rows, columns] * np.where(rows == columns, 1, 2**0.5).astype("float32")


def unpack_symmetric(triangles: Array) -> Array:
    """Returns the symmetric matrices of which `pack_symmetric` returned `triangles`."""
    order = math.isqrt(2 * triangles.shape[-1])
    rows, columns = np.triu_indices(order)
    indices = np.zeros((order, order), int)
    indices[rows, columns] = indices[columns, rows] = np.arange(len(rows))
    return triangles[..., indices] * np.where(np.eye(order), 1, 0.5**0.5).astype("float32")
