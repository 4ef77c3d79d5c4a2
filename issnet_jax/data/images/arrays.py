"""NumPy arrays as images."""

import numpy as np
from PIL import Image

from issnet_jax.data.images.alpha import detect_alpha
from issnet_jax.data.images.decoding import OpenedImage, UnreadableImageError
from issnet_jax.data.images.rasters import Raster


def open_array(array: np.ndarray, name: str) -> OpenedImage:
    """Returns `array`, [h, w] or [h, w, 1, 3 or 4], as an image that errors call `name`.

    Gray other than uint8, and uint16 color, have high bit depth. Other color has a fixed scale.
    """
    if array.ndim == 3 and array.shape[2] == 1:
        array = array[..., 0]
    if array.dtype.kind not in "buif" or not array.size or array.ndim not in (2, 3):
        raise UnreadableImageError(
            name,
            f"not an image: expected a non-empty numeric array of 2 or 3 dimensions, got "
            f"dtype={array.dtype}, shape={array.shape}",
        )
    if array.ndim == 2:
        if array.dtype == np.uint8:
            return Image.fromarray(array)
        samples = array.astype(np.float32) if array.dtype == bool else array
        return Raster(
            samples[..., None], open_legacy=lambda: Image.fromarray(array.astype(np.float32))
        )
    if array.shape[2] not in (3, 4):
        raise UnreadableImageError(
            name, f"invalid shape={array.shape}: expected 1, 3 or 4 channels, with channels last"
        )

    is_uint16 = array.dtype.kind == "u" and array.itemsize == 2
    full_scale = 65535 if is_uint16 else 255
    samples = array if is_uint16 else _scale_to_uint8(array, name)
    if not is_uint16 and array.shape[2] == 3:
        return Image.fromarray(samples)
    alpha = detect_alpha(samples[..., 3], full_scale) if array.shape[2] == 4 else None
    return Raster(
        samples[..., :3],
        alpha,
        full_scale=full_scale,
        open_legacy=lambda: Image.fromarray(_scale_to_uint8(array, name)),
    )


def _scale_to_uint8(colors: np.ndarray, name: str) -> np.ndarray:
    if colors.dtype == np.uint8:
        return colors
    full_scale = 1 if colors.dtype.kind in "bf" else 65535 if colors.dtype == np.uint16 else 255
    if not 0 <= colors.min() <= colors.max() <= full_scale * 1.001:
        raise UnreadableImageError(
            name,
            f"color values of dtype={colors.dtype} must be from 0 to {full_scale}, got "
            f"{colors.min()} to {colors.max()}; pass color of more than 8 bits as uint16",
        )
    return (colors * (255 / full_scale)).round().astype(np.uint8)
