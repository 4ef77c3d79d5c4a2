"""The pixels of decoder version 2, which a classifier saved with that version was fitted on.

That version reads everything through Pillow: high-bit-depth color keeps its high byte, a fourth
band is alpha, and no-data values are intensities.
"""

import numpy as np
from PIL import ExifTags, Image, ImageOps

from issnet_jax.data.images.decoding import OpenedImage, is_high_bit_depth
from issnet_jax.data.images.intensity import (
    IntensityRange,
    compute_percentile_range,
    sample_patches,
)
from issnet_jax.data.images.rasters import Raster

LEGACY_DECODER_VERSION = 2


def convert_to_legacy(
    image: OpenedImage, intensity: IntensityRange | None
) -> tuple[OpenedImage, IntensityRange | None]:
    """Returns the image and the range for which `render_image` gives the pixels of version 2.

    An `image` that version 2 could not read is returned unchanged, with `intensity`.
    """
    legacy = image.open_legacy() if isinstance(image, Raster) else image
    if legacy is None or not is_high_bit_depth(legacy):
        return legacy or image, intensity
    intensities = _read_intensities(legacy)
    return Raster(intensities[..., None]), intensity or _compute_range(intensities)


def _read_intensities(image: Image.Image) -> np.ndarray:
    photometric = ExifTags.Base.PhotometricInterpretation
    is_white_zero = image.format == "TIFF" and image.getexif().get(photometric) == 0
    intensities = np.array(ImageOps.exif_transpose(image), np.float32)
    if is_white_zero:
        intensities = (2**16 - 1 if image.mode.startswith("I") else 1) - intensities
    is_finite = np.isfinite(intensities)
    intensities[~is_finite] = intensities[is_finite].min() if is_finite.any() else 0
    return intensities


def _compute_range(intensities: np.ndarray) -> IntensityRange:
    measured = compute_percentile_range(np.median(sample_patches(intensities), 1))
    if measured.black < measured.white:
        return measured
    return IntensityRange(float(intensities.min()), float(intensities.max()))
