"""Augmentation of cached images on the device, from uint8 to float32 RGB in [0, 1].

The intermediate layout is [3, height, width]: a CPU is several times faster along rows of pixels
than along three channels.
"""

import dataclasses
from typing import Literal

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from issnet_jax import ops
from issnet_jax.shapes import Images, Pixels

_MAX_JITTER = 0.4
_MAX_ROTATION_DEGREES = 45
_MAX_ASPECT_RATIO = 4 / 3
_CROP_ATTEMPT_COUNT = 10


def center_crop[Batch: (Array, np.ndarray)](images: Batch, image_size: int) -> Batch:
    """Returns the central `image_size` square of `images`, [n, side, side, channels]."""
    start = round((images.shape[1] - image_size) / 2)
    return images[:, start : start + image_size, start : start + image_size]


def preprocess_images(images: Pixels, image_size: int) -> Images:
    """Center-crops uint8 `images` to `image_size` and scales them to [0, 1]."""
    return center_crop(images, image_size) / jnp.float32(255)


def convert_to_uint8(images: Images) -> Array:
    """Rounds `images` in [0, 1] to uint8."""
    return jnp.round(images * 255).astype(jnp.uint8)


@dataclasses.dataclass(frozen=True)
class View:
    """An augmentation pipeline. The default is a deterministic center crop.

    Attributes:
        frame: The region that fills the output: a center crop, the whole image resized, or a random
            resized crop.
        rotate: Whether to rotate by a random angle of up to 45 degrees.
        jitter: Whether to scale brightness, contrast and saturation by random factors.
        flip: Whether to flip horizontally with probability 0.5.
        min_crop_area: The smallest random crop, as a fraction of the image's area.
    """

    frame: Literal["center", "whole", "crop"] = "center"
    rotate: bool = False
    jitter: bool = False
    flip: bool = False
    min_crop_area: float = 0.08

    def __call__(self, images: Pixels, key: Array, image_size: int) -> Images:
        """Augments each of `images` independently from `key`, to a square of `image_size`."""
        crop_keys, rotate_keys, jitter_keys, flip_keys = jax.random.split(key, (4, len(images)))
        images = center_crop(images, image_size) if self.frame == "center" else images
        x = images.transpose(0, 3, 1, 2) / jnp.float32(255)
        if self.frame == "crop":
            boxes = jax.vmap(sample_crop_box, (0, None))(crop_keys, self.min_crop_area)
            x = ops.resize_boxes(x, boxes, image_size)
        elif self.frame == "whole":
            x = jax.image.resize(x, (len(images), 3, image_size, image_size), "linear")
        if self.rotate:
            x = jax.vmap(rotate_image)(
                x, _MAX_ROTATION_DEGREES * _sample_signed_uniform(rotate_keys, ())
            )
        if self.jitter:
            x = jax.vmap(jitter_colors)(
                x, 1 + _MAX_JITTER * _sample_signed_uniform(jitter_keys, (3,))
            )
        if self.flip:
            x = jnp.where(_sample_signed_uniform(flip_keys, (1, 1, 1)) < 0, x[..., ::-1], x)
        # Without the barrier, XLA converts the steps above back to channels-last.
        return ops.insert_cpu_barrier(x).transpose(0, 2, 3, 1)


def _sample_signed_uniform(keys: Array, shape: tuple[int, ...]) -> Array:
    return jax.vmap(lambda key: jax.random.uniform(key, shape, minval=-1))(keys)


def sample_crop_box(key: Array, min_area: float) -> Array:
    """Samples the box of a random resized crop from `key`, covering at least `min_area`.

    The result is [[top, left], [height, width]]. It and `min_area` are fractions of the image.
    """
    area, aspect_ratio, top, left = jax.random.uniform(key, (4, _CROP_ATTEMPT_COUNT))
    area = min_area + area * (1 - min_area)
    aspect_ratio = _MAX_ASPECT_RATIO ** (2 * aspect_ratio - 1)
    extents = jnp.sqrt(jnp.stack([area / aspect_ratio, area * aspect_ratio], -1))
    is_inside = (extents <= 1).all(-1)
    extent = jnp.where(is_inside.any(), extents[is_inside.argmax()], 1.0)
    return jnp.stack([jnp.stack([top[0], left[0]]) * (1 - extent), extent])


def rotate_image(image: Array, degrees: Array) -> Array:
    """Rotates `image`, [3, side, side], counterclockwise by `degrees`. The corners become black."""
    center = (image.shape[1] - 1) / 2
    y, x = jnp.indices(image.shape[1:]) - center
    cos, sin = jnp.cos(jnp.deg2rad(degrees)), jnp.sin(jnp.deg2rad(degrees))
    source_coordinates = [center + cos * y + sin * x, center + cos * x - sin * y]
    return jax.vmap(lambda plane: jax.scipy.ndimage.map_coordinates(plane, source_coordinates, 1))(
        image
    )


def jitter_colors(image: Array, factors: Array) -> Array:
    """Scales the brightness, contrast and saturation of `image` by the three `factors`, in order.

    `image` is [3, height, width] in [0, 1]. The result matches Pillow's `ImageEnhance`.
    """

    def compute_luma(x: Array) -> Array:
        return 0.299 * x[0] + 0.587 * x[1] + 0.114 * x[2]

    def scale_deviation(baseline: Array | float, x: Array, factor: Array) -> Array:
        return jnp.clip(baseline + factor * (x - baseline), 0, 1)

    image = scale_deviation(0.0, image, factors[0])
    image = scale_deviation(compute_luma(image).mean(), image, factors[1])
    return scale_deviation(compute_luma(image), image, factors[2])


# The five views of DA in stage 3 (Liu et al., 2020).
TARGET_VIEWS = (
    View("whole"),
    View("whole", rotate=True, jitter=True, flip=True),
    View("whole", rotate=True),
    View("whole", jitter=True),
    View("whole", flip=True),
)
CHESTX_VIEWS = (
    View("whole"),
    View("whole", jitter=True, flip=True),
    View("crop"),
    View("crop", jitter=True),
    View("crop", flip=True),
)
