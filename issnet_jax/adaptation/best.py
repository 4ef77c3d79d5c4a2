"""Ridge regression on descriptors, whose blocks are weighted on the support. Inductive."""

import dataclasses
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jax import Array

from issnet_jax.adaptation.alignment import MAX_ALIGNED_EXAMPLES, compute_kernel_alignment
from issnet_jax.adaptation.descriptors import (
    DescriptorBlock,
    DescriptorExtractor,
    select_view_count,
)
from issnet_jax.adaptation.linear import Linear
from issnet_jax.adaptation.method import State, TransductionInputs
from issnet_jax.adaptation.options import BestOptions, select_recorded_options
from issnet_jax.adaptation.window_descriptors import MAX_WINDOW_VIEWS, WindowExtractor, WindowLayout
from issnet_jax.adaptation.window_metric import apply_window_metric, fit_window_metric
from issnet_jax.models.architectures.resnet import is_resnet10
from issnet_jax.models.backbone import Backbone
from issnet_jax.shapes import Features, Labels, Logits

_WINDOWS_RIDGE = 0.1


class Best(Linear):
    """Fits a metric on the descriptors to the support, and then the regression.

    Attributes:
        blocks: The blocks of a `zooms` descriptor. Each is weighted by its kernel alignment, to the
            power `selectivity`.
        layout: The layout of a `windows` descriptor, which replaces `blocks`.
    """

    blocks: tuple[DescriptorBlock, ...] = struct.field(pytree_node=False, default=())
    selectivity: float = struct.field(pytree_node=False, default=8.0)
    layout: WindowLayout | None = struct.field(pytree_node=False, default=None)

    name = "best"

    Options = BestOptions
    # It stores up to 82 kB for each example, and a value for every pair.
    classifier_fallback = (5000, Linear.name)

    @classmethod
    def from_options(cls, n_way: int, backbone: Backbone, options: Any, target: str) -> Self:
        """Returns the method for `n_way` classes, on the descriptors of `backbone`.

        `options` selects the descriptor and the number of views, and `target` is unused.
        """
        views, descriptor = options.views or select_view_count(backbone), options.descriptor
        if descriptor == "auto":
            descriptor = "windows" if is_resnet10(backbone.module) else "zooms"
        if descriptor == "zooms":
            options = dataclasses.replace(options, views=views, descriptor=descriptor)
            blocks = DescriptorExtractor(backbone, views).list_blocks()
            return cls(n_way, blocks=blocks, options=options)
        views = min(views, MAX_WINDOW_VIEWS)
        options = dataclasses.replace(options, views=views, descriptor=descriptor)
        layout = WindowExtractor(backbone, views).get_layout()
        return cls(n_way, ridge=_WINDOWS_RIDGE, layout=layout, options=options)

    def settings(self) -> dict[str, Any]:
        return {}

    def get_recorded_options(self) -> dict[str, Any]:
        options = select_recorded_options(self.options, ["views"])
        # Results without this key have always used `zooms`, so its stored scores stay valid.
        return {k: v for k, v in options.items() if (k, v) != ("descriptor", "zooms")}

    def extractor(self, backbone: Backbone) -> DescriptorExtractor | WindowExtractor:
        """Returns the extractor of the descriptors of `backbone`."""
        extractor_class = WindowExtractor if self.layout else DescriptorExtractor
        return extractor_class(backbone, self.options.views)

    def prepare_transduction(self, state: State, queries: Features) -> TransductionInputs:
        """Returns the support in `state` with its labels, and `queries`, under its metric."""
        support, queries = (self._apply_metric(state, x) for x in (state["support"], queries))
        return TransductionInputs(support, state["labels"], queries)

    def fit(self, support: Features, labels: Labels, key: Array) -> State:
        """Returns the metric and the regression, for `support` and `labels`.

        The state also stores both, for transduction. `key` is unused.
        """
        if self.layout:
            metric = fit_window_metric(self.layout, support, labels, self.n_way)
        else:
            metric = {"scale": self._fit_block_scale(support, labels)}
        head = super().fit(self._apply_metric(metric, support), labels, key)
        return {**head, **metric, "support": support, "labels": labels}

    def score(self, state: State, queries: Features) -> Logits:
        """Returns the [queries, n_way] scores of `queries`, under the metric in `state`."""
        return super().score(state, self._apply_metric(state, queries))

    def _apply_metric(self, state: State, descriptors: Features) -> Features:
        if self.layout:
            return apply_window_metric(self.layout, state, descriptors)
        return descriptors * state["scale"]

    def _fit_block_scale(self, support: Features, labels: Labels) -> Array:
        sizes = np.array([block.size for block in self.blocks])
        weights = jnp.ones(len(sizes))
        if len(support) <= MAX_ALIGNED_EXAMPLES:
            one_hot_labels = jax.nn.one_hot(labels, self.n_way)
            parts = jnp.split(support, sizes.cumsum()[:-1], 1)
            alignments = jnp.stack([compute_kernel_alignment(x, one_hot_labels) for x in parts])
            alignments += 1e-6
            weights = (alignments / alignments.max()) ** self.selectivity
        return jnp.repeat(jnp.sqrt(weights), sizes)
