"""Max-pooling whose gradient is one elementwise kernel. XLA's own is a scatter."""

import itertools

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from issnet_jax.ops import sliding
from issnet_jax.ops.window import Window


def compute_max_and_argmax(x: Array, window: Window) -> tuple[Array, Array]:
    """Returns the maximum of `x` in each `window`, and the uint8 index of its first tap."""
    maximum, *taps = sliding.extract_taps(x, window, -np.inf)
    argmax = jnp.zeros(maximum.shape, jnp.uint8)
    for index, tap in enumerate(taps, 1):
        argmax, maximum = jnp.where(tap > maximum, index, argmax), jnp.maximum(maximum, tap)
    return lax.optimization_barrier((maximum, argmax))


def route_gradient(argmax: Array, grad: Array, shape: tuple[int, ...], window: Window) -> Array:
    """Returns the gradient of the input, which has `shape` and was pooled over `window`.

    `grad` is the gradient of the maxima, and `argmax` their tap indices. The input is viewed as
    blocks of `stride` x `stride` pixels. Each pixel looks up the few windows that contain it, which
    lie at fixed offsets from its block.
    """
    size, stride, padding, _ = window
    rows, columns = (-(-length // stride) for length in shape[1:3])
    offsets = range(-((size - 1 - padding) // stride), (stride - 1 + padding) // stride + 1)
    phases = [lax.broadcasted_iota(jnp.int32, (1, 1, stride, 1, stride, 1), d) for d in (2, 4)]
    grad = lax.optimization_barrier(grad)  # otherwise XLA recomputes it for every tap

    def shift_blocks(array: Array, row_offset: int, column_offset: int) -> Array:
        array = sliding.pad_axis(array, 1, -row_offset, rows - array.shape[1] + row_offset)
        array = sliding.pad_axis(array, 2, -column_offset, columns - array.shape[2] + column_offset)
        return array[:, :, None, :, None]

    total = jnp.zeros((), grad.dtype)
    for offset in itertools.product(offsets, repeat=2):
        row, column = (p + padding - stride * o for p, o in zip(phases, offset, strict=True))
        is_inside = (row >= 0) & (row < size) & (column >= 0) & (column < size)
        tap = jnp.where(is_inside, size * row + column, size**2).astype(argmax.dtype)
        total += jnp.where(shift_blocks(argmax, *offset) == tap, shift_blocks(grad, *offset), 0)
    return total.reshape(len(grad), rows * stride, columns * stride, -1)[:, : shape[1], : shape[2]]
