"""Decodes image files to upright 8-bit RGB pixels."""

import contextlib
import os
from collections.abc import Iterator
from typing import IO

import numpy as np
from PIL import Image, ImageOps

from issnet_jax.base.errors import UserError
from issnet_jax.data.images import tiffs
from issnet_jax.data.images.blank_images import BlankTolerance, explain_blank
from issnet_jax.data.images.formats import (
    PILLOW_FORMATS,
    TOO_LARGE_MESSAGE,
    UNSUPPORTED_FORMAT_HINTS,
    get_extension,
    validate_pixel_count,
)
from issnet_jax.data.images.high_bit_depth_color import decode_high_bit_depth_color, read_full_scale
from issnet_jax.data.images.intensity import IntensityRange
from issnet_jax.data.images.rasters import Raster

# Increment this whenever the pixels change, so that caches are rebuilt.
DECODER_VERSION = 3

OpenedImage = Image.Image | Raster


class UnreadableImageError(UserError):
    """The image at `path` cannot be used, for `reason`."""

    def __init__(self, path: str, reason: str) -> None:
        super().__init__(f"{path}: {reason}")
        self.path, self.reason = path, reason


def read_image(
    path: str | os.PathLike,
    size: int | None = None,
    intensity_range: tuple[float, float] | None = None,
) -> np.ndarray:
    """Returns an image file as upright [height, width, 3] uint8, with transparency on white.

    Args:
        path: The image file.
        size: If given, the side in pixels of the square to resize the image to.
        intensity_range: The intensities that become black and white in an image of more than 8
            bits. The default is the image's own range.

    Raises:
        UnreadableImageError: The file is missing, corrupt or in an unsupported format.
    """
    with open_image(os.fspath(path)) as image:
        return render_image(image, size, IntensityRange.from_bounds(intensity_range))


@contextlib.contextmanager
def open_image(path: str, content: IO[bytes] | None = None) -> Iterator[OpenedImage]:
    """Yields the image in the binary file `content` or, if that is None, at `path`.

    Only the header of an 8-bit image is read. Any exception, including one from the `with` block,
    is raised as an `UnreadableImageError` for `path`.
    """
    try:
        if hint := UNSUPPORTED_FORMAT_HINTS.get(get_extension(path)):
            raise ValueError(hint)
        with _open_with_pillow(content or path) or contextlib.nullcontext() as image:
            if image is None or image.format == "TIFF":
                result = tiffs.decode_tiff(content or path, image)
            else:
                result = image
            if isinstance(result, Image.Image):
                validate_pixel_count(result.width * result.height)
                result = _decode_if_high_bit_depth(result)
            yield result
    except Exception as error:  # Pillow raises many exception types for corrupt files
        raise UnreadableImageError(path, _describe_error(error)) from error


def _open_with_pillow(source: str | IO[bytes]) -> Image.Image | None:
    """Returns None for a TIFF that Pillow cannot open."""
    try:
        return Image.open(source, formats=PILLOW_FORMATS)
    except (OSError, ValueError):
        with (
            open(source, "rb")
            if isinstance(source, str)
            else contextlib.nullcontext(source) as file
        ):
            file.seek(0)
            if file.read(4) in tiffs.SIGNATURES:
                return None
        raise


def _decode_if_high_bit_depth(image: Image.Image) -> OpenedImage:
    """Returns a `Raster` if `image` has more than 8 bits, and otherwise `image`."""
    if is_high_bit_depth(image):
        return _convert_to_raster(image)
    full_scale = read_full_scale(image)
    return decode_high_bit_depth_color(image, full_scale) if full_scale > 255 else image


def _convert_to_raster(image: OpenedImage) -> Raster:
    """Returns `image`, which is a `Raster` or has high bit depth, as an upright `Raster`."""
    if isinstance(image, Raster):
        return image
    return Raster(np.asarray(ImageOps.exif_transpose(image))[..., None], open_legacy=lambda: image)


def is_high_bit_depth(image: OpenedImage) -> bool:
    """Returns whether the samples of `image` are not uint8, and so need an intensity range."""
    if isinstance(image, Raster):
        return image.samples.dtype != np.uint8
    return image.mode.startswith(("I", "F"))


def measure_intensity_range(image: OpenedImage) -> IntensityRange | None:
    """Returns the range of `image`, or None if it has 8 bits or no valid samples."""
    return _convert_to_raster(image).default_range if is_high_bit_depth(image) else None


def validate_not_blank(
    image: OpenedImage, name: str, intensity: IntensityRange | None, tolerance: BlankTolerance
) -> None:
    """Raises `UnreadableImageError` for `name` if `image` would be blank, by `tolerance`.

    `intensity` is the range that it would be rendered in, or None for its own range.
    """
    if is_high_bit_depth(image):
        raster = _convert_to_raster(image)
        intensity = intensity or raster.default_range or IntensityRange(0.0, 1.0)
        if reason := explain_blank(raster, intensity, tolerance):
            raise UnreadableImageError(name, reason)


def render_image(
    image: OpenedImage, image_size: int | None, intensity: IntensityRange | None
) -> np.ndarray:
    """Returns `image` as upright [height, width, 3] uint8, with transparency on white.

    Args:
        image: An opened image. It may be modified in place, and must not be used again.
        image_size: The side of the square to resize to, or None to keep the size.
        intensity: The range for a high-bit-depth image, or None for its own range.
    """
    if isinstance(image, Raster) or is_high_bit_depth(image):
        image = _convert_to_raster(image).convert_to_8_bits(intensity)
    elif image_size:
        # A large JPEG decodes several times faster at a fraction of its size.
        image.draft(None, (2 * image_size, 2 * image_size))
    ImageOps.exif_transpose(image, in_place=True)
    if image.has_transparency_data:
        background = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(background, image.convert("RGBA"))
    if image.mode not in ("L", "RGB"):
        image = image.convert("RGB")
    if image_size and image.size != (image_size, image_size):
        image = image.resize((image_size, image_size), Image.Resampling.BILINEAR)
    return np.asarray(image if image.mode == "RGB" else image.convert("RGB"))


def _describe_error(error: Exception) -> str:
    if isinstance(error, UnreadableImageError):
        return error.reason
    if isinstance(error, Image.DecompressionBombError):
        return TOO_LARGE_MESSAGE
    if isinstance(error, Image.UnidentifiedImageError):
        return "empty, corrupt or not an image"
    return getattr(error, "strerror", None) or str(error) or repr(error)
