"""A 3x3 convolution in a quarter of the multiplications: F(4x4, 3x3) of Lavin and Gray (2016).

Each 6x6 tile of the input and each kernel is transformed to a 36-dimensional basis in which
convolution is elementwise multiplication. Rounding errors are about 1e-5 of the largest output.
"""

import functools
import operator

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

TILE_SIZE = 4
# The transforms of input, kernel and output, for the points 0, 1, -1, 2, -2 and infinity.
_INPUT_TRANSFORM = np.array(
    [
        [4, 0, -5, 0, 1, 0],
        [0, -4, -4, 1, 1, 0],
        [0, 4, -4, -1, 1, 0],
        [0, -2, -1, 2, 1, 0],
        [0, 2, -1, -2, 1, 0],
        [0, 4, 0, -5, 0, 1],
    ]
)
_KERNEL_TRANSFORM = (
    np.array([[6, 0, 0], [-4, -4, -4], [-4, 4, -4], [1, 2, 4], [1, -2, 4], [0, 0, 24]]) / 24
)
_OUTPUT_TRANSFORM = np.array(
    [[1, 1, 1, 1, 1, 0], [0, 1, -1, 2, -2, 0], [0, 1, 1, 4, 4, 0], [0, 1, -1, 8, -8, 1]]
)
_KERNEL_TRANSFORM_2D = np.kron(_KERNEL_TRANSFORM, _KERNEL_TRANSFORM).astype(np.float32)


def count_tiles(length: int) -> int:
    """Returns the number of tiles that cover `length` output pixels along one axis."""
    return -(-length // TILE_SIZE)


def _apply_transform(matrix: np.ndarray, parts: list[Array], axis: int) -> Array:
    """Returns the sums of `parts` weighted by each row of `matrix`, stacked on a new `axis`."""
    sums = [
        functools.reduce(
            operator.add, (weight * part for weight, part in zip(row, parts, strict=True) if weight)
        )
        for row in matrix.tolist()
    ]
    # Without the barrier, XLA recomputes the sums in the next transform.
    return lax.optimization_barrier(jnp.stack(sums, axis))


def _transform_tiles(x: Array, matrix: np.ndarray, padding: int) -> Array:
    """Returns the tiles of `x` transformed by `matrix`, as [36, tiles, channels].

    A tile starts every `TILE_SIZE` pixels, after each side of `x` is padded by `padding`.
    """
    input_tile_size = matrix.shape[1]
    extra_padding = [
        (input_tile_size - length - 2 * padding) % TILE_SIZE for length in x.shape[1:3]
    ]
    x = jnp.pad(x, [(0, 0), *((padding, padding + extra) for extra in extra_padding), (0, 0)])
    x = lax.optimization_barrier(x)
    for new_axis, axis in ((0, 1), (1, 3)):  # vertically, then horizontally
        span = x.shape[axis] - input_tile_size + 1
        parts = [
            lax.slice_in_dim(x, start, start + span, TILE_SIZE, axis)
            for start in range(input_tile_size)
        ]
        x = _apply_transform(matrix, parts, new_axis)
    return x.reshape(36, -1, x.shape[-1])


def convolve(x: Array, kernel: Array, padding: int) -> Array:
    """Convolves `x` (NHWC) with the 3x3 `kernel` (HWIO), at stride 1 and with zero `padding`."""
    height, width = (length + 2 * padding - 2 for length in x.shape[1:3])
    rows, columns = count_tiles(height), count_tiles(width)
    kernels = (_KERNEL_TRANSFORM_2D @ kernel.reshape(9, -1)).reshape(36, *kernel.shape[2:])
    y = (_transform_tiles(x, _INPUT_TRANSFORM, padding) @ kernels).reshape(
        6, 6, len(x), rows, columns, -1
    )
    y = _apply_transform(_OUTPUT_TRANSFORM, list(jnp.unstack(y, axis=1)), 4)
    y = _apply_transform(_OUTPUT_TRANSFORM, list(jnp.unstack(y)), 2)
    return y.reshape(len(x), rows * TILE_SIZE, columns * TILE_SIZE, -1)[:, :height, :width]


def compute_kernel_gradient(x: Array, grad: Array, padding: int) -> Array:
    """Returns the kernel gradient of `convolve`, from its `x`, `padding` and output `grad`."""
    tiles = (
        _transform_tiles(x, _INPUT_TRANSFORM, padding),
        _transform_tiles(grad, _OUTPUT_TRANSFORM.T, 0),
    )
    kernels = jnp.einsum("bti,bto->bio", *tiles)
    return jnp.matmul(_KERNEL_TRANSFORM_2D.T, kernels.reshape(36, -1)).reshape(
        3, 3, *kernels.shape[1:]
    )
