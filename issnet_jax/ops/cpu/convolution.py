"""A convolution and its two gradients, each by the algorithm that is fastest for its shape."""

import functools
from collections.abc import Iterator

import jax
import jax.numpy as jnp
from jax import Array, lax

from issnet_jax.ops import sliding
from issnet_jax.ops.cpu import winograd
from issnet_jax.ops.window import Window, convolve_with_xla

# Up to this many output pixels per image, a patch matmul is faster than XLA's convolution.
_MAX_SMALL_MAP_PIXELS = 49
# Up to this many, the patches are largely padding, and skipping it speeds up a large batch.
_MAX_TINY_MAP_PIXELS, _MIN_TINY_MAP_BATCH_SIZE = 9, 32
# The kernel's gradient is summed over groups of images whose patches stay in the CPU's cache.
_MAX_PATCH_BYTES = 18 * 2**20
_MIN_WINOGRAD_CHANNELS = 64
# Winograd needs this many tiles, or one per so many output channels if that is fewer.
_MIN_WINOGRAD_TILES, _WINOGRAD_CHANNELS_PER_TILE = 40, 8


def convolve(x: Array, kernel: Array, window: Window) -> Array:
    """Convolves `x` with `kernel` over `window`, like `convolve_with_xla`, but in float32.

    If `x` has a narrower dtype, the operands and the result are rounded to it as on an accelerator,
    so that a CPU can measure the effect on accuracy.
    """

    def round_values(values: Array) -> Array:
        dtype_info = jnp.finfo(x.dtype)
        return (
            values
            if dtype_info.bits >= 32
            else lax.reduce_precision(values, dtype_info.nexp, dtype_info.nmant)
        )

    y = _convolve_float32(round_values(x.astype(jnp.float32)), round_values(kernel), window)
    return round_values(y).astype(x.dtype)


def _convolve_float32(x: Array, kernel: Array, window: Window) -> Array:
    if window.dilation > 1:
        return sliding.convolve_subgrids(_convolve_undilated, x, kernel, window)
    is_tiny_map = (
        window.count_positions(x.shape[1]) * window.count_positions(x.shape[2])
        <= _MAX_TINY_MAP_PIXELS
    )
    if is_tiny_map and window.padding and len(x) >= _MIN_TINY_MAP_BATCH_SIZE:
        return _convolve_per_pixel(x, kernel, window)
    return _convolve_undilated(x, kernel, window)


def _convolve_per_pixel(x: Array, kernel: Array, window: Window) -> Array:
    """Computes one matmul per output pixel, over only the taps that fall inside the image."""

    def slice_overlaps(length: int) -> Iterator[tuple[slice, slice]]:
        for position in range(window.count_positions(length)):
            start = position * window.stride - window.padding
            first, last = max(start, 0), min(start + window.size, length)
            yield slice(first, last), slice(first - start, last - start)

    pixels = [
        lax.collapse(x[:, rows, columns], 1)
        @ lax.collapse(kernel[kernel_rows, kernel_columns], 0, 3)
        for rows, kernel_rows in slice_overlaps(x.shape[1])
        for columns, kernel_columns in slice_overlaps(x.shape[2])
    ]
    return jnp.stack(pixels, 1).reshape(
        len(x), window.count_positions(x.shape[1]), -1, kernel.shape[-1]
    )


def _should_use_winograd(x: Array, out_channels: int, window: Window) -> bool:
    """Returns whether the Winograd algorithm is valid and faster for these shapes.

    The channels must amortize the tile transforms, and the tiles must amortize the kernel
    transform.
    """
    if (window.size, window.stride) != (3, 1):
        return False
    rows, columns = (window.count_positions(n) for n in x.shape[1:3])
    tile_count = len(x) * winograd.count_tiles(rows) * winograd.count_tiles(columns)
    has_enough_channels = min(x.shape[-1], out_channels) >= _MIN_WINOGRAD_CHANNELS
    has_enough_tiles = tile_count >= min(
        _MIN_WINOGRAD_TILES, out_channels // _WINOGRAD_CHANNELS_PER_TILE
    )
    return has_enough_channels and has_enough_tiles and min(rows, columns) >= winograd.TILE_SIZE


def _compute_output(x: Array, kernel: Array, window: Window) -> Array:
    out_channels = kernel.shape[-1]
    if _should_use_winograd(x, out_channels, window):
        return winograd.convolve(x, kernel, window.padding)
    height, width = (window.count_positions(n) for n in x.shape[1:3])
    if height * width <= _MAX_SMALL_MAP_PIXELS or window.size == 1:
        product = sliding.extract_patches(x, window) @ kernel.reshape(-1, out_channels)
        return product.reshape(len(x), height, width, -1)
    if sliding.has_few_outputs(kernel, window):
        return sliding.convolve_pixel_groups(x, kernel, window, 4 if out_channels <= 4 else 2)
    return convolve_with_xla(x, kernel, window)


def _compute_input_gradient(
    grad: Array, kernel: Array, shape: tuple[int, ...], window: Window
) -> Array:
    is_large_map = shape[1] * shape[2] > _MAX_SMALL_MAP_PIXELS
    if window.stride == 1 and (
        is_large_map or _should_use_winograd(grad, shape[-1], window.get_transposed())
    ):
        return _compute_output(grad, kernel[::-1, ::-1].swapaxes(2, 3), window.get_transposed())
    pixels, weights = lax.collapse(grad, 0, 3), lax.collapse(kernel, 0, 3)
    product = jnp.einsum("po,to->pt", pixels, weights)
    taps = jnp.split(product.reshape(*grad.shape[:3], -1), window.size**2, axis=-1)
    return sliding.scatter_taps(taps, shape, window)


def _compute_kernel_gradient(x: Array, grad: Array, window: Window) -> Array:
    in_channels, out_channels = x.shape[-1], grad.shape[-1]
    if _should_use_winograd(x, out_channels, window):
        return winograd.compute_kernel_gradient(x, grad, window.padding)
    n, height, width, _ = grad.shape
    has_few_channels = in_channels < sliding.MIN_CONTIGUOUS_CHANNELS
    if window.stride == 1 and height * width > _MAX_SMALL_MAP_PIXELS and not has_few_channels:
        # Horizontal shifts of `x` and vertical shifts of `grad` give every tap from 2 * size
        # copies instead of size**2.
        extra_rows = x.shape[1] - height
        shifts = range(-window.padding, window.size - window.padding)
        shifted_grads = sliding.concatenate_channels(
            [sliding.pad_axis(grad, 1, shift, extra_rows - shift) for shift in shifts]
        )
        taps = jnp.einsum(
            "pi,po->io",
            sliding.concatenate_channels(sliding.slice_windows(x, 2, window)),
            shifted_grads,
        )
        return taps.reshape(window.size, in_channels, window.size, out_channels).transpose(
            2, 0, 1, 3
        )

    def multiply_patches(x: Array, grad: Array) -> Array:
        if has_few_channels:
            return (sliding.extract_planes(x, window) @ lax.collapse(grad, 1, 3)).sum(0)
        return jnp.einsum(
            "pt,po->to", sliding.extract_patches(x, window), grad.reshape(-1, out_channels)
        )

    max_group_size = _MAX_PATCH_BYTES // (
        height * width * window.size**2 * in_channels * x.dtype.itemsize
    )
    group_size = max(
        size for size in range(1, n + 1) if n % size == 0 and size <= max(max_group_size, 1)
    )
    if group_size == n or height * width <= _MAX_SMALL_MAP_PIXELS:
        total = multiply_patches(x, grad)
    else:
        total, _ = lax.scan(
            lambda total, pair: (total + multiply_patches(*pair), None),
            jnp.zeros((window.size**2 * in_channels, out_channels), x.dtype),
            (
                x.reshape(-1, group_size, *x.shape[1:]),
                grad.reshape(-1, group_size, *grad.shape[1:]),
            ),
        )
    return total.reshape(window.size, window.size, in_channels, out_channels)


@functools.partial(jax.custom_vjp, nondiff_argnums=(2,))
def _convolve_undilated(x: Array, kernel: Array, window: Window) -> Array:
    return _compute_output(x, kernel, window)


def _convolve_forward(x: Array, kernel: Array, window: Window) -> tuple[Array, tuple[Array, Array]]:
    return _compute_output(x, kernel, window), (x, kernel)


def _convolve_backward(
    window: Window, residuals: tuple[Array, Array], grad: Array
) -> tuple[Array, Array]:
    x, kernel = residuals
    return _compute_input_gradient(grad, kernel, x.shape, window), _compute_kernel_gradient(
        x, grad, window
    )


_convolve_undilated.defvjp(_convolve_forward, _convolve_backward)
