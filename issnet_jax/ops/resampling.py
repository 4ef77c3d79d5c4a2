"""Resizing a box of each image, on every platform."""

import functools

import jax
from jax import Array

from issnet_jax.ops.dispatch import Operation


def _resize_boxes(images: Array, boxes: Array, size: int, dtype: str) -> Array:
    def resize_box(image: Array, box: Array) -> Array:
        corner, extent = box * image.shape[1]
        scale = size / extent
        shape = (len(image), size, size)
        return jax.image.scale_and_translate(image, shape, (1, 2), scale, -corner * scale, "linear")

    return jax.vmap(resize_box)(images.astype(dtype), boxes).astype("float32")


# float16 halves the traffic and uses the matrix units. Its error is under half a uint8 level.
_resize = Operation(
    functools.partial(_resize_boxes, dtype="float32"),
    cuda=functools.partial(_resize_boxes, dtype="float16"),
)


def resize_boxes(images: Array, boxes: Array, size: int) -> Array:
    """Resamples a box of each image bilinearly, with antialiasing.

    Args:
        images: float32 [n, channels, side, side], in [0, 1].
        boxes: [n, 2, 2]: [[top, left], [height, width]], as fractions of the side.
        size: The height and width of the result, which is float32 [n, channels, size, size].
    """
    return _resize(images, boxes, size=size)
