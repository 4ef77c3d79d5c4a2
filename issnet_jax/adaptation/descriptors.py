"""The descriptor `zooms` of `best`: the backbone's features and the channel covariances of its
earlier maps (Li et al., 2018), pooled over views at two scales.

The last layer is fitted to the source's classes; the earlier ones keep the textures and colors that
discriminate the classes of a distant domain. Saved classifiers store descriptors, so none of this
may change under the same name.
"""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct

from issnet_jax.adaptation import moments
from issnet_jax.adaptation.prototypes import unit_length
from issnet_jax.models.backbone import Backbone
from issnet_jax.shapes import Features, Images

_WINDOW_STDS = (math.inf, 0.18)  # the whole map, and its center
# Each block's weight before the support adjusts it.
_FEATURES_PRIOR, _WINDOW_PRIORS = 6.0, (1.0, 2.0)
# An image's views may cost what one does in DINOv2-small, in parameters times pixels.
_COST_BUDGET = 24e6 * 224**2

# Both scales of all eight orientations, ordered so that every prefix is diverse.
_FIRST_HALF = [
    (0, 0, 0),
    (1, 1, 0),
    (0, 0, 1),
    (1, 0, 2),
    (0, 1, 2),
    (1, 1, 3),
    (0, 0, 3),
    (1, 1, 1),
]
_VIEW_TRANSFORMS = [
    moments.ViewTransform(z != half, bool(f), turns)
    for half in (0, 1)
    for z, f, turns in _FIRST_HALF
]
MAX_VIEWS = len(_VIEW_TRANSFORMS)


def select_view_count(backbone: Backbone) -> int:
    """Returns the number of views of an image that `backbone` computes within the cost budget."""
    parameter_count = sum(leaf.size for leaf in jax.tree.leaves(backbone.variables["params"]))
    return int(np.clip(_COST_BUDGET // (parameter_count * backbone.image_size**2), 1, MAX_VIEWS))


class DescriptorBlock(NamedTuple):
    """A slice of `size` elements of a descriptor, whose squared length is `prior`."""

    size: int
    prior: float


class DescriptorExtractor(struct.PyTreeNode):
    """An `Extractor` whose features are descriptors of `backbone`, pooled over `views` views."""

    backbone: Backbone
    views: int = struct.field(pytree_node=False)

    @property
    def image_size(self) -> int:
        return self.backbone.image_size

    def list_blocks(self) -> tuple[DescriptorBlock, ...]:
        """Returns the blocks of a descriptor: the features, and two covariances for each map."""
        feature_count, channel_counts = moments.list_output_widths(self.backbone)
        covariances = [
            DescriptorBlock(moments.count_triangle_elements(count), prior)
            for count in channel_counts
            for prior in _WINDOW_PRIORS
        ]
        return DescriptorBlock(feature_count, _FEATURES_PRIOR), *covariances

    def features(self, images: Images) -> Features:
        """Returns the [n, d] descriptors of [n, size, size, 3] `images` in [0, 1]."""

        def compute_view_moments(view: Images) -> Any:
            features, maps = self.backbone.features_and_maps(view)
            pairs = [p for x in maps for p in moments.compute_channel_moments(x, _WINDOW_STDS)]
            return features, pairs

        features, pooled = moments.average_over_views(
            compute_view_moments, images, _VIEW_TRANSFORMS[: self.views]
        )
        parts = [features, *(moments.compute_covariance_sqrt(*pair) for pair in pooled)]
        pairs = zip(parts, self.list_blocks(), strict=True)
        return jnp.concatenate([unit_length(x) * block.prior**0.5 for x, block in pairs], 1)
