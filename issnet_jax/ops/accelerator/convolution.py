"""XLA's convolution, with narrow layers reshaped so that they fill the matrix units."""

import jax.numpy as jnp
from jax import Array, lax

from issnet_jax.ops import sliding
from issnet_jax.ops.window import Window, convolve_with_xla


def convolve(x: Array, kernel: Array, window: Window) -> Array:
    """Convolves `x` with `kernel` over `window`, like `convolve_with_xla`, in the dtype of `x`."""
    kernel = kernel.astype(x.dtype)
    if window.dilation > 1:  # XLA's kernel gradient would be a convolution as wide as the map
        return sliding.convolve_subgrids(convolve_with_xla, x, kernel, window)
    if window.stride == 2 and x.shape[-1] <= 4:
        return _convolve_space_to_depth(x, kernel, window)
    if sliding.has_few_outputs(kernel, window):
        return sliding.convolve_pixel_groups(x, kernel, window, 8)
    return convolve_with_xla(x, kernel, window)


def _convolve_space_to_depth(x: Array, kernel: Array, window: Window) -> Array:
    """Turns a stride-2 convolution of RGB into one of stride 1 on 2x2 blocks of 16 channels."""
    size = -(-window.size // 2)

    def merge_blocks(array: Array, rows: int, columns: int, padding: int) -> Array:
        """Reshapes `array` from [n, height, width, channels] to [n, rows, columns, 16]."""
        n, height, width, channels = array.shape
        spatial = [(padding, 2 * rows - height - padding), (padding, 2 * columns - width - padding)]
        edges = [(*edge, 0) for edge in ((0, 0), *spatial, (0, 4 - channels))]
        blocks = lax.pad(array, jnp.zeros((), array.dtype), edges).reshape(n, rows, 2, columns, 8)
        return blocks.swapaxes(2, 3).reshape(n, rows, columns, 16)

    rows, columns = (window.count_positions(length) + size - 1 for length in x.shape[1:3])
    kernel = jnp.moveaxis(merge_blocks(jnp.moveaxis(kernel, 3, 0), size, size, 0), 0, 3)
    return convolve_with_xla(merge_blocks(x, rows, columns, window.padding), kernel, Window(size))
