"""Reflect padding, on every platform."""

import jax.numpy as jnp
from jax import Array, lax

from issnet_jax.ops import sliding
from issnet_jax.ops.dispatch import Operation


def _concatenate_reflections(x: Array, padding: int) -> Array:
    return jnp.pad(x, [(0, 0), (padding, padding), (padding, padding), (0, 0)], "reflect")


def _sum_reflections(x: Array, padding: int) -> Array:
    """Fuses into one kernel with its producer, where concatenating copies `x` for each axis."""
    if padding >= min(x.shape[1:3]):  # reflected more than once
        return _concatenate_reflections(x, padding)
    for axis in (1, 2):
        length = x.shape[axis]
        before, after = (
            lax.rev(lax.slice_in_dim(x, start, start + padding, axis=axis), [axis])
            for start in (1, length - 1 - padding)
        )
        x = sliding.pad_axis(x, axis, padding, padding)
        x += sliding.pad_axis(before, axis, 0, length + padding)
        x += sliding.pad_axis(after, axis, length + padding, 0)
    return x


_reflect_pad = Operation(_sum_reflections, cpu=_concatenate_reflections)


def reflect_pad(x: Array, padding: int) -> Array:
    """Returns `x`, [n, height, width, channels], with `padding` pixels reflected on each side."""
    return _reflect_pad.apply_with_vjp(x, padding=padding)
