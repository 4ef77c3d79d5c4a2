"""The training state, and the gradient step that updates it."""

from collections.abc import Callable, Mapping
from typing import Any

import jax
import optax
from flax import struct
from jax import Array

from issnet_jax.losses import Metrics
from issnet_jax.models.layers import Variables

Batch = dict[str, Array]
# The metrics of a forward pass, including "loss", and the collections that it updated.
ForwardResult = tuple[Metrics, Mapping[str, Any]]


class TrainState(struct.PyTreeNode):
    """The step count, the model's variable collections and the optimizer's state."""

    step: Array
    variables: Variables
    opt_state: Any

    @classmethod
    def create(cls, variables: Variables, optimizer: optax.GradientTransformation) -> "TrainState":
        """Returns the state at step 0, with `optimizer` initialized for `variables`."""
        # Without jit, each parameter shape would compile separately.
        opt_state = jax.jit(optimizer.init)(variables["params"])
        return cls(jax.numpy.zeros((), "int32"), variables, opt_state)


def apply_gradient_step(
    state: TrainState,
    forward: Callable[[Variables], ForwardResult],
    optimizer: optax.GradientTransformation,
) -> tuple[TrainState, Metrics]:
    """Returns `state` after one update by `optimizer`, and the metrics of the forward pass.

    `forward` takes the model's variables. Its "loss" metric is minimized over "params".
    """

    def compute_loss(params: Variables) -> tuple[Array, ForwardResult]:
        metrics, updated_collections = forward({**state.variables, "params": params})
        return metrics["loss"], (metrics, updated_collections)

    params = state.variables["params"]
    grads, (metrics, updated_collections) = jax.grad(compute_loss, has_aux=True)(params)
    updates, opt_state = optimizer.update(grads, state.opt_state, params)
    variables = {
        **state.variables,
        **updated_collections,
        "params": optax.apply_updates(params, updates),
    }
    return TrainState(state.step + 1, variables, opt_state), metrics
