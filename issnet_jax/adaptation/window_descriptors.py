"""The descriptor `windows` of `best`: channel covariances and features under three nested windows.

A texture is described best by the whole image, and an object by the center, which excludes its
background. `window_metric` weights the windows for each support. Saved classifiers store
descriptors, so none of this may change under the same name.
"""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jax import Array

from issnet_jax.adaptation import moments
from issnet_jax.adaptation.prototypes import unit_length
from issnet_jax.base.errors import UserError
from issnet_jax.models.backbone import Backbone
from issnet_jax.shapes import Features, Images

_MAP_COUNT = 4
WINDOW_STDS = (0.11, 0.2, math.inf)  # as fractions of the side, from the narrowest
_SURROUND_STD = 0.25  # of the Gaussian that the surround's window excludes
# All eight orientations, ordered so that every prefix is diverse.
_VIEW_TRANSFORMS = [
    moments.ViewTransform(False, bool(flipped), turns)
    for flipped, turns in [(0, 0), (1, 0), (0, 1), (1, 3), (0, 2), (1, 1), (0, 3), (1, 2)]
]
MAX_WINDOW_VIEWS = len(_VIEW_TRANSFORMS)


class WindowBlocks(NamedTuple):
    """The parts of n descriptors. Each vector has unit length.

    Attributes:
        layers: [n, windows, size] for each map: packed covariance roots, and for the last map its
            channel means.
        probes: [n, 2, channels]: the first map's means at the center, and in the surround.
    """

    layers: list[Array]
    probes: Array


class WindowLayout(NamedTuple):
    """The size of one window's vector in each layer of a descriptor, and that of one probe."""

    layer_sizes: tuple[int, ...]
    probe_size: int

    def split_blocks(self, descriptors: Features) -> WindowBlocks:
        """Returns the parts of [n, d] `descriptors`."""
        shapes = [*((len(WINDOW_STDS), size) for size in self.layer_sizes), (2, self.probe_size)]
        parts = jnp.split(descriptors, np.cumsum([math.prod(shape) for shape in shapes])[:-1], 1)
        *layers, probes = (x.reshape(-1, *shape) for x, shape in zip(parts, shapes, strict=True))
        return WindowBlocks(layers, probes)


class WindowExtractor(struct.PyTreeNode):
    """An `Extractor` whose features are descriptors of `backbone`, pooled over `views` views."""

    backbone: Backbone
    views: int = struct.field(pytree_node=False)

    @property
    def image_size(self) -> int:
        return self.backbone.image_size

    def get_layout(self) -> WindowLayout:
        """Returns the layout of the descriptors. It needs a backbone with four maps."""
        _, channel_counts = moments.list_output_widths(self.backbone)
        if len(channel_counts) != _MAP_COUNT:
            raise UserError(
                f"Invalid descriptor=windows: it needs a backbone with {_MAP_COUNT} feature maps, "
                f"and this one has {len(channel_counts)}. Use descriptor=zooms."
            )
        covariance_sizes = map(moments.count_triangle_elements, channel_counts[:-1])
        return WindowLayout((*covariance_sizes, channel_counts[-1]), channel_counts[0])

    def features(self, images: Images) -> Features:
        """Returns the [n, d] descriptors of [n, size, size, 3] `images` in [0, 1]."""
        pairs, means, probes = moments.average_over_views(
            self._compute_view_moments, images, _VIEW_TRANSFORMS[: self.views]
        )
        parts = [*(moments.compute_covariance_sqrt(*pair) for pair in pairs), means, probes]
        return jnp.concatenate([unit_length(x).reshape(len(images), -1) for x in parts], 1)

    def _compute_view_moments(self, view: Images) -> Any:
        _, maps = self.backbone.features_and_maps(view)
        first_side, last_side = maps[0].shape[1], maps[-1].shape[1]
        pairs = [p for x in maps[:-1] for p in moments.compute_channel_moments(x, WINDOW_STDS)]
        last_windows = [moments.build_gaussian_window(last_side, std) for std in WINDOW_STDS]
        probe_windows = [
            moments.build_gaussian_window(first_side, WINDOW_STDS[0]),
            _build_surround_window(first_side),
        ]
        with jax.default_matmul_precision("highest"):
            means = np.stack(last_windows) @ moments.flatten_maps(maps[-1])
            return pairs, means, np.stack(probe_windows) @ moments.flatten_maps(maps[0])


def _build_surround_window(side: int) -> np.ndarray:
    """Returns [side**2] weights that rise from the center of a map to its border."""
    offsets = np.square((np.arange(side) + 0.5) / side - 0.5)
    gaussian = np.exp(-np.add.outer(offsets, offsets) / (2 * _SURROUND_STD**2))
    return np.square(1 - gaussian).astype("float32").ravel()
