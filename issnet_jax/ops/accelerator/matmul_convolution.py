"""Convolutions as matmuls, for kernels that differ between the episodes of a stack.

Under `vmap` over its kernel, XLA's convolution becomes a grouped one, whose gradients have no fast
GPU kernels. These become batched matmuls.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from issnet_jax.ops import sliding
from issnet_jax.ops.window import Window

_PIXELS_PER_GROUP = 4
_ALIGNMENT = 8  # elements: the matrix units read rows of 16 bytes
# `_convolve_rows` saves traffic in proportion to the pixels, and adds a transpose of the kernel.
_MIN_PIXELS_PER_CHANNEL_FOR_ROWS = 2


def convolve(x: Array, kernel: Array, window: Window) -> Array:
    """Convolves `x` with `kernel` over `window`, like `xla_convolve`, in the dtype of `x`."""
    height, width = map(window.count_positions, x.shape[1:3])
    if window.size > 1 and window.dilation == 1 and x.shape[-1] < _ALIGNMENT:
        return _convolve_pixel_groups(x, kernel, window)
    is_large = len(x) * height * width >= _MIN_PIXELS_PER_CHANNEL_FOR_ROWS * kernel.shape[-1]
    if window.size > 1 and window.stride == 1 and is_large:
        return _convolve_rows(x, kernel, window)
    product = _multiply_patches(sliding.extract_patches(x, window), lax.collapse(kernel, 0, 3))
    return product.reshape(len(x), height, width, -1)


def _convolve_rows(x: Array, kernel: Array, window: Window) -> Array:
    """Applies every row of `kernel` to horizontal patches of `x` in one matmul.

    The products are then shifted vertically and summed. The temporaries are `window.size` times the
    size of `x`, where square patches need `window.size**2` times.
    """
    patches = sliding.concatenate_channels(sliding.slice_windows(x, 2, window))
    weights = kernel.transpose(1, 2, 0, 3).reshape(patches.shape[1], -1)
    products = _multiply_patches(patches, weights).reshape(*x.shape[:2], -1, weights.shape[1])
    rows = enumerate(jnp.split(products, window.size, -1))
    total = sum(
        sliding.slice_windows(row, 1, window)[index].astype("float32") for index, row in rows
    )
    return jnp.asarray(total, x.dtype)


def _convolve_pixel_groups(x: Array, kernel: Array, window: Window) -> Array:
    """Convolves an RGB `x`.

    Adjacent output pixels share one wider patch, which halves the patches. The patches are gathered
    in runs of whole pixels: concatenating slices of 3 channels would write them uncoalesced.
    """
    n, _, _, channels = x.shape
    height, width = map(window.count_positions, x.shape[1:3])
    weights = lax.collapse(sliding.widen_kernel(kernel, _PIXELS_PER_GROUP, window.stride), 1, 3)
    weights = sliding.pad_axis(weights, 1, 0, -weights.shape[1] % _ALIGNMENT)
    run_length = weights.shape[1]
    tops = window.stride * np.arange(height)
    lefts = window.stride * channels * np.arange(0, width, _PIXELS_PER_GROUP)
    left_padding = window.padding * channels
    rows = sliding.pad_axis(lax.collapse(x, 2), 1, window.padding, window.padding)
    rows = sliding.pad_axis(
        rows, 2, left_padding, int(lefts[-1]) + run_length - left_padding - rows.shape[2]
    )
    patches = lax.gather(
        rows,
        jnp.stack(jnp.meshgrid(tops, lefts, indexing="ij"), -1),
        lax.GatherDimensionNumbers((0, 3, 4), (), start_index_map=(1, 2)),
        (n, window.size, run_length),
        mode="promise_in_bounds",
    )
    product = _multiply_patches(
        patches.reshape(-1, window.size * run_length), lax.collapse(weights, 0, 2)
    )
    return product.reshape(n, height, -1, kernel.shape[-1])[:, :, :width]


@jax.custom_vjp
def _multiply_patches(patches: Array, weights: Array) -> Array:
    """Multiplies in the dtype of `patches`. The gradient of `weights` is never rounded to it."""
    return patches @ weights.astype(patches.dtype)


def _multiply_patches_backward(inputs: tuple[Array, Array], grad: Array) -> tuple[Array, Array]:
    patches, weights = inputs
    return (
        jnp.einsum("po,to->pt", grad, weights.astype(grad.dtype)),
        jnp.einsum("pt,po->to", patches, grad, preferred_element_type=weights.dtype),
    )


_multiply_patches.defvjp(
    lambda *inputs: (_multiply_patches(*inputs), inputs), _multiply_patches_backward
)
