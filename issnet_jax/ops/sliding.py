"""Gathering the values under a sliding window from NHWC arrays, and scattering them back.

A tap is one spatial element of the window: a 3x3 window has 9.
"""

import functools
from collections.abc import Callable

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from issnet_jax.ops.window import LAYOUT, Window

# With fewer channels, as in RGB, a pixel has too few contiguous bytes to copy efficiently.
MIN_CONTIGUOUS_CHANNELS = 16
# A wide kernel with fewer output channels leaves most of a vector or matrix unit idle.
_MIN_EFFICIENT_OUT_CHANNELS, _MIN_GROUPED_KERNEL_SIZE = 32, 5


def pad_axis(x: Array, axis: int, before: int, after: int, fill: float = 0.0) -> Array:
    """Pads `axis` of `x` with `fill`: `before` elements at the start and `after` at the end.

    Negative amounts crop.
    """
    edges = [(before, after, 0) if other == axis else (0, 0, 0) for other in range(x.ndim)]
    return lax.pad(x, jnp.asarray(fill, x.dtype), edges)


def pad_spatial(x: Array, padding: int, fill: float = 0.0) -> Array:
    """Pads each side of the NHWC `x` with `padding` pixels of `fill`."""
    for axis in (1, 2):
        x = pad_axis(x, axis, padding, padding, fill)
    return x


def slice_windows(x: Array, axis: int, window: Window) -> list[Array]:
    """Returns one slice of `x` per tap of `window` along `axis`: its input at every position."""
    span = (window.count_positions(x.shape[axis]) - 1) * window.stride + 1
    x = pad_axis(x, axis, window.padding, window.padding)
    starts = range(0, window.max_tap_offset + 1, window.dilation)
    return [lax.slice_in_dim(x, start, start + span, window.stride, axis) for start in starts]


def extract_taps(x: Array, window: Window, fill: float = 0.0) -> list[Array]:
    """Returns the values of `x` that each tap of `window` reads, in row-major order of the taps.

    Each is [n, out_height, out_width, channels]. The padding has the value `fill`.
    """
    x = pad_spatial(x, window.padding, fill)
    unpadded = window._replace(padding=0)
    return [tap for row in slice_windows(x, 1, unpadded) for tap in slice_windows(row, 2, unpadded)]


def compute_max(x: Array, window: Window) -> Array:
    """Returns the maximum of `x` at each position of `window`."""
    return functools.reduce(jnp.maximum, extract_taps(x, window, -np.inf))


def has_few_outputs(kernel: Array, window: Window) -> bool:
    """Returns whether `convolve_pixel_groups` is valid and faster for `kernel` and `window`."""
    is_dense = (window.stride, window.dilation) == (1, 1)
    return (
        is_dense
        and window.size >= _MIN_GROUPED_KERNEL_SIZE
        and kernel.shape[-1] < _MIN_EFFICIENT_OUT_CHANNELS
    )


def widen_kernel(kernel: Array, group_size: int, stride: int) -> Array:
    """Returns a wider `kernel` whose output channels are `group_size` pixels, `stride` apart."""
    span = (group_size - 1) * stride
    shifts = range(0, span + 1, stride)
    return jnp.concatenate([pad_axis(kernel, 1, shift, span - shift) for shift in shifts], -1)


def convolve_pixel_groups(x: Array, kernel: Array, window: Window, group_size: int) -> Array:
    """Convolves `x` with `kernel` over `window`, whose stride must be 1.

    Each `group_size` adjacent output pixels are computed as the channels of one pixel.
    """
    padding, width = window.padding, window.count_positions(x.shape[2])
    edges = [(padding, padding), (padding, padding + -width % group_size)]
    y = lax.conv_general_dilated(
        x, widen_kernel(kernel, group_size, 1), (1, group_size), edges, dimension_numbers=LAYOUT
    )
    return y.reshape(*y.shape[:2], -1, kernel.shape[-1])[:, :, :width]


def convolve_subgrids(
    convolve: Callable[[Array, Array, Window], Array], x: Array, kernel: Array, window: Window
) -> Array:
    """Convolves `x` with `kernel` over the dilated `window`.

    The undilated `convolve` is applied to each interleaved subgrid of `x` that the taps connect.
    """
    step, n = window.dilation, len(x)
    x = pad_spatial(x, window.padding)
    height, width = (length - window.max_tap_offset for length in x.shape[1:3])
    for axis in (1, 2):
        x = pad_axis(x, axis, 0, -x.shape[axis] % step)
    rows, columns = x.shape[1] // step, x.shape[2] // step
    grids = x.reshape(n, rows, step, columns, step, -1).transpose(0, 2, 4, 1, 3, 5)
    y = convolve(lax.collapse(grids, 0, 3), kernel, Window(window.size))
    y = y.reshape(n, step, step, *y.shape[1:]).transpose(0, 3, 1, 4, 2, 5)
    y = y.reshape(n, y.shape[1] * step, -1, y.shape[-1])
    return y[:, : height : window.stride, : width : window.stride]


def concatenate_channels(maps: list[Array]) -> Array:
    """Concatenates the NHWC `maps` by channel, and flattens them to [pixels, maps * channels]."""
    return lax.collapse(jnp.concatenate(maps, -1), 0, 3)


def extract_patches(x: Array, window: Window) -> Array:
    """Returns the patches of `x` under `window`, as [n * output pixels, taps * channels]."""
    return concatenate_channels(extract_taps(x, window))


def extract_planes(x: Array, window: Window) -> Array:
    """Returns the patches of `x` under `window`, as [n, taps * channels, output pixels].

    This layout copies a whole row of pixels at a time.
    """
    x = lax.optimization_barrier(x.transpose(0, 3, 1, 2))
    columns = lax.optimization_barrier(jnp.concatenate(slice_windows(x, 3, window), 1))
    return lax.collapse(jnp.concatenate(slice_windows(columns, 2, window), 1), 2)


def scatter_taps(taps: list[Array], shape: tuple[int, ...], window: Window) -> Array:
    """Returns an array of `shape` that sums `taps` onto the pixels that `window` read them from.

    This is the transpose of `extract_taps`. Each phase of the stride is summed separately and the
    phases are then interleaved, which avoids adding the zeros between them.
    """
    n, height, width, channels = shape
    stride = window.stride
    rows, columns = -(-height // stride), -(-width // stride)
    zero = jnp.zeros((), taps[0].dtype)
    phases = [jnp.zeros((n, rows, columns, channels), zero.dtype)] * stride**2
    for index, tap in enumerate(taps):
        (top, row_phase), (left, column_phase) = (
            divmod(offset * window.dilation - window.padding, stride)
            for offset in divmod(index, window.size)
        )
        vertical = (top, rows - tap.shape[1] - top, 0)
        horizontal = (left, columns - tap.shape[2] - left, 0)
        shifted = lax.pad(tap, zero, [(0, 0, 0), vertical, horizontal, (0, 0, 0)])
        phases[row_phase * stride + column_phase] += shifted
    phase_rows = [jnp.concatenate(phases[i : i + stride], -1) for i in range(0, stride**2, stride)]
    interleaved = jnp.stack(phase_rows, 2).reshape(n, rows * stride, columns * stride, channels)
    return interleaved[:, :height, :width]
