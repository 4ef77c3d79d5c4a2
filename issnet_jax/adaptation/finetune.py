"""The paper's stage 3 (section 2.3): tune the backbone and a new head on the support set.

Inductive, and transductive with LP. A whole fit is one compiled program.
"""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any, ClassVar, NamedTuple, Protocol

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax
from flax import struct
from jax import Array, lax

from issnet_jax.adaptation.method import Method, State
from issnet_jax.adaptation.options import FineTuneOptions, select_recorded_options
from issnet_jax.adaptation.propagation import propagate_labels
from issnet_jax.adaptation.prototypes import class_means, unit_length
from issnet_jax.augment import View
from issnet_jax.losses import cross_entropy
from issnet_jax.models.backbone import Backbone
from issnet_jax.models.layers import Variables
from issnet_jax.shapes import Features, Images, Labels, Logits, Pixels, Scalar
from issnet_jax.steps.optimizers import sgd
from issnet_jax.steps.state import ForwardResult, TrainState, apply_gradient_step

# Results have these options in this order, and others only if they differ from their defaults.
_RECORDED_OPTIONS = (
    *("augment", "propagate", "epochs", "batch_size", "learning_rate", "momentum", "dampening"),
    *("weight_decay", "backbone_rate", "backbone_momentum", "head_from_prototypes"),
)


class HeadProtocol(Protocol):
    """A named tuple of parameters that maps [n, d] `features` to [n, n_way] logits."""

    def __call__(self, features: Features) -> Logits: ...

    def _asdict(self) -> dict[str, Any]: ...


class Head(NamedTuple):
    """A linear layer from [n, d] `features` to [n, n_way] logits."""

    kernel: Array
    bias: Array

    def __call__(self, features: Features) -> Logits:
        return features @ self.kernel + self.bias


class TrainingPlan(NamedTuple):
    """The initial head and the training data of one fit."""

    head: HeadProtocol
    images: Images  # every view of the support
    labels: Labels
    orders: Array  # [epochs, images]


def build_optimizer(options: FineTuneOptions) -> optax.GradientTransformation:
    """Returns the optimizer of the backbone and the head, for resolved `options`."""

    def build_sgd(learning_rate: float) -> optax.GradientTransformation:
        return sgd(learning_rate, options.momentum, options.weight_decay, options.dampening)

    learning_rate = options.backbone_rate * options.learning_rate
    if options.protocol == "pretrained":
        backbone = optax.adam(learning_rate)
    else:
        backbone = (build_sgd if options.backbone_momentum else optax.sgd)(learning_rate)
    optimizers = {"backbone": backbone, "head": build_sgd(options.learning_rate)}
    return optax.partition(optimizers, {"backbone": "backbone", "head": "head"})


def create_finetune_state(
    backbone: Backbone, head: HeadProtocol, options: FineTuneOptions
) -> TrainState:
    """Returns the initial state of `backbone` and `head`, with the optimizer of `options`."""
    params = {"backbone": backbone.variables["params"], "head": head}
    return TrainState.create({**backbone.variables, "params": params}, build_optimizer(options))


def finetune_step(
    state: TrainState,
    images: Images,
    labels: Labels,
    *,
    module: nn.Module,
    options: FineTuneOptions,
) -> tuple[TrainState, Scalar]:
    """Returns `state` after one step on `images` and `labels`, and the loss before the step.

    `module` is the backbone's network, and `options` are resolved.
    """

    def compute_loss(variables: Variables) -> ForwardResult:
        params = variables["params"]
        features, updated = module.apply(
            {**variables, "params": params["backbone"]},
            images,
            train=options.protocol == "paper",  # `pretrained` freezes BatchNorm's statistics
            mutable=["batch_stats"],
        )
        return {"loss": cross_entropy(params["head"](features), labels)}, updated

    state, metrics = apply_gradient_step(state, compute_loss, build_optimizer(options))
    return state, metrics["loss"]


def finetune_backbone(
    backbone: Backbone,
    head: HeadProtocol,
    images: Images,
    labels: Labels,
    orders: Array,
    options: FineTuneOptions,
) -> tuple[Backbone, HeadProtocol, Array]:
    """Returns the trained `backbone` and `head`, and the loss before each step.

    Each row of `orders` is one epoch of indices into `images` and `labels`. `options` are resolved.
    """

    def run_step(state: TrainState, indices: Array) -> tuple[TrainState, Scalar]:
        batch = images[indices], labels[indices]
        return finetune_step(state, *batch, module=backbone.module, options=options)

    def run_epoch(state: TrainState, order: Array) -> tuple[TrainState, Array]:
        # The short last batch is a step of its own shape: padding would change BatchNorm.
        full_batch_end = len(order) - len(order) % options.batch_size
        losses = []
        full_batches = order[:full_batch_end].reshape(-1, options.batch_size)
        for batches in (full_batches, order[None, full_batch_end:]):
            if batches.size:
                state, loss = lax.scan(run_step, state, batches)
                losses.append(loss)
        return state, jnp.concatenate(losses)

    state, losses = lax.scan(run_epoch, create_finetune_state(backbone, head, options), orders)
    params = state.variables["params"]
    tuned = backbone.replace(variables={**state.variables, "params": params["backbone"]})
    return tuned, params["head"], losses.reshape(-1)


class FineTune(Method):
    """Trains `backbone` and a head on each of `views` of the support, and averages the queries'."""

    backbone: Backbone
    views: tuple[View, ...] = struct.field(pytree_node=False)

    name = "finetune"
    Options = FineTuneOptions
    takes = "images"
    # Below this the last map is one pixel, so BatchNorm sees no variance in a batch of one image.
    min_image_size = 33
    # DA samples a query's views by its index in the batch, so its scores would depend on the batch.
    classifier_options: ClassVar[Mapping[str, Any]] = {
        "augment": False,
        "propagate": False,
        "protocol": "pretrained",
    }
    head_class: ClassVar[Callable[..., HeadProtocol]] = Head

    @property
    def transductive(self) -> bool:
        return self.options.propagate

    def get_recorded_options(self) -> dict[str, Any]:
        recorded = select_recorded_options(self.options, _RECORDED_OPTIONS)
        return {key: x for key, x in recorded.items() if (key, x) != ("protocol", "paper")}

    def variants(self) -> tuple[Method, ...]:
        inductive = self.replace(options=dataclasses.replace(self.options, propagate=False))
        return (inductive, self) if self.options.propagate else (self,)

    def footprint(self, n_support: int) -> tuple[int, int]:
        """Returns the bytes of a fit on `n_support` images, and the pixels of one batch."""
        pixels = self.backbone.image_size**2
        weights = sum(x.nbytes for x in jax.tree.leaves(self.backbone.variables))
        views = n_support * len(self.views) * pixels * 3 * 4
        return 4 * weights + 3 * views, self.options.batch_size * pixels

    def sample_plan(
        self, support: Pixels, labels: Labels, key: Array
    ) -> tuple[TrainingPlan, Array]:
        """Returns the training plan for `support` and `labels`, and the key of the queries' views.

        All the randomness of a fit is sampled here, from `key`.
        """
        support_key, query_key, head_key, order_key = jax.random.split(key, 4)
        views = self.sample_views(support, support_key)
        images = views.reshape(-1, *views.shape[2:])
        view_labels = jnp.tile(labels, len(views))
        epoch_keys = jax.random.split(order_key, self.options.epochs)
        orders = jax.vmap(self.sample_epoch, (None, 0))(view_labels, epoch_keys)
        head = self.create_head(views[0], labels, head_key)
        return TrainingPlan(head, images, view_labels, orders), query_key

    def sample_epoch(self, labels: Labels, key: Array) -> Array:
        """Returns the indices into `labels` of one epoch, in an order sampled from `key`."""
        return jax.random.permutation(key, len(labels))

    def fit(self, support: Pixels, labels: Labels, key: Array) -> State:
        """Returns the weights after training on `support` and `labels`, with the random `key`."""
        plan, query_key = self.sample_plan(support, labels, key)
        backbone, head, _ = finetune_backbone(self.backbone, *plan, self.options)
        view_key = jax.random.key_data(query_key)
        return {"variables": backbone.variables, "head": head._asdict(), "view_key": view_key}

    def score(self, state: State, queries: Pixels) -> Logits:
        """Returns the log of the mean scores over the views of `queries`, under `state`."""
        views = self.sample_views(queries, jax.random.wrap_key_data(state["view_key"]))
        tuned = self.backbone.replace(variables=state["variables"])
        features = tuned.compute_features_in_batches(lax.collapse(views, 0, 2))
        features = features.reshape(*views.shape[:2], -1)
        scores = jax.nn.softmax(self.head_class(**state["head"])(features))
        if self.options.propagate:
            scores = jax.vmap(propagate_labels)(features, scores)
        return jnp.log(jnp.maximum(scores.mean(0), 1e-30))

    def sample_views(self, images: Pixels, key: Array) -> Array:
        """Returns [views, n, size, size, 3] views of the uint8 `images`, sampled from `key`."""
        pairs = zip(self.views, jax.random.split(key, len(self.views)), strict=True)
        return jnp.stack([view(images, key, self.backbone.image_size) for view, key in pairs])

    def create_head(self, images: Images, labels: Labels, key: Array) -> HeadProtocol:
        """Returns the initial head: the prototypes of `images` and `labels`, or random by `key`."""
        if self.options.head_from_prototypes:
            means = class_means(
                self.backbone.compute_features_in_batches(images), labels, self.n_way
            )
            return Head(unit_length(means).T, jnp.zeros(self.n_way))
        width = jax.eval_shape(self.backbone.features, images).shape[-1]
        # PyTorch's default for a linear layer.
        values = jax.random.uniform(key, (width + 1, self.n_way), minval=-1) / width**0.5
        return Head(values[:-1], values[-1])
