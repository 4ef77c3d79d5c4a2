"""Optimizers and schedules, with PyTorch's conventions where they differ from Optax's."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import optax
from jax import Array

_NEWTON_SCHULZ_STEPS = 3
# Muon on wider kernels makes a CPU's step 50% longer, and does not improve accuracy.
_MAX_MUON_OUT_CHANNELS = 256
_KERNEL_AXES = optax.contrib.MuonDimensionNumbers(reduction_axis=(0, 1, 2), output_axis=3)


def build_schedule(
    kind: str, learning_rate: float, step_count: int, min_warmup_steps: int = 0
) -> optax.ScalarOrSchedule:
    """Returns a learning rate schedule.

    Args:
        kind: "constant", or "cosine" for a linear warmup and a cosine decay to zero.
        learning_rate: The peak learning rate.
        step_count: The number of training steps. The warmup takes the first 5% of them.
        min_warmup_steps: The minimum length of the warmup.
    """
    if kind == "constant":
        return learning_rate
    warmup_steps = max(step_count // 20, min_warmup_steps)
    total_steps = max(step_count, warmup_steps + 1)
    return optax.warmup_cosine_decay_schedule(
        learning_rate / 100, learning_rate, warmup_steps, total_steps
    )


def sgd(
    learning_rate: optax.ScalarOrSchedule,
    momentum: float,
    weight_decay: float,
    dampening: float = 0.0,
) -> optax.GradientTransformation:
    """Returns `torch.optim.SGD` with `learning_rate`, `momentum` and `dampening`.

    `weight_decay` times the parameters is added to the gradient before the momentum.
    """
    return optax.chain(
        optax.add_decayed_weights(weight_decay),
        _build_dampened_momentum(momentum, dampening),
        optax.scale_by_learning_rate(learning_rate),
    )


def adam(
    learning_rate: optax.ScalarOrSchedule, momentum: float, weight_decay: float
) -> optax.GradientTransformation:
    """Returns `torch.optim.Adam` with `learning_rate`, and `momentum` as beta 1.

    `weight_decay` times the parameters is added to the gradient, unlike in AdamW.
    """
    return optax.chain(optax.add_decayed_weights(weight_decay), optax.adam(learning_rate, momentum))


OPTIMIZERS: dict[str, Callable[..., optax.GradientTransformation]] = {"sgd": sgd, "adam": adam}


def wrap_with_muon(
    base_optimizer: optax.GradientTransformation,
    learning_rate: optax.ScalarOrSchedule,
    momentum: float,
) -> optax.GradientTransformation:
    """Returns an optimizer that uses Muon (Jordan et al., 2024) for most convolution kernels.

    BatchNorm makes a kernel's norm irrelevant, so each kernel keeps its norm and needs no weight
    decay.

    Args:
        base_optimizer: Updates the widest kernels and all other parameters.
        learning_rate: The norm of each Muon update, as a fraction of the kernel's norm.
        momentum: Muon's momentum coefficient.
    """

    def label_parameter(weights: Array) -> str:
        return (
            "muon"
            if weights.ndim == 4 and weights.shape[-1] <= _MAX_MUON_OUT_CHANNELS
            else "others"
        )

    def keep_norm(update: Array, kernel: Any) -> Array:
        updated_kernel = kernel + update
        return (
            updated_kernel * jnp.linalg.norm(kernel) / (jnp.linalg.norm(updated_kernel) + 1e-12)
            - kernel
        )

    muon = optax.chain(
        optax.contrib.scale_by_muon(
            ns_steps=_NEWTON_SCHULZ_STEPS,
            beta=momentum,
            weight_dimension_numbers=lambda kernels: jax.tree.map(lambda _: _KERNEL_AXES, kernels),
        ),
        optax.scale_by_trust_ratio(),
        optax.scale_by_learning_rate(learning_rate),
        optax.stateless_with_tree_map(keep_norm),
    )
    return optax.partition(
        {"muon": muon, "others": base_optimizer}, functools.partial(jax.tree.map, label_parameter)
    )


def _build_dampened_momentum(momentum: float, dampening: float) -> optax.GradientTransformation:
    """Returns PyTorch's `momentum` transformation.

    The first gradient has weight 1, and later ones 1 - `dampening`. Checkpoints store that weight
    under the key "share".
    """

    def init_state(params: Any) -> Any:
        return {"share": jnp.ones((), jnp.float32), "buffer": jax.tree.map(jnp.zeros_like, params)}

    def update_buffer(grads: Any, state: Any, params: Any = None) -> tuple[Any, Any]:
        buffer = jax.tree.map(
            lambda b, g: momentum * b + state["share"] * g, state["buffer"], grads
        )
        return buffer, {"share": jnp.float32(1 - dampening), "buffer": buffer}

    return optax.GradientTransformation(init_state, update_buffer)
