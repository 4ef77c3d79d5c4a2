"""TIFF decoding. Pillow decodes the common 8-bit layouts, and tifffile reads all others.

tifffile is imported where it is used, so that other formats avoid its import time.
"""

import contextlib
import re
from typing import IO, Any

import numpy as np
from PIL import ExifTags, Image

from issnet_jax.data.images.alpha import detect_alpha
from issnet_jax.data.images.formats import EXPORT_PLANES_HINT, validate_pixel_count
from issnet_jax.data.images.rasters import Raster, apply_orientation

SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")

_STACK_MESSAGE = f"a TIFF stack of several images; {EXPORT_PLANES_HINT}"
_TAG = ExifTags.Base
_GDAL_NODATA = 42113
_WHITE_IS_ZERO, _BLACK_IS_ZERO, _RGB, _YCBCR = 0, 1, 2, 6
_UNSPECIFIED_SAMPLE, _PREMULTIPLIED_ALPHA = 0, 1
# None, CCITT, LZW, JPEG, Deflate and PackBits, which every build of Pillow decodes.
_PILLOW_COMPRESSIONS = frozenset({1, 2, 3, 4, 5, 6, 7, 8, 32771, 32773, 32946})


def decode_tiff(source: str | IO[bytes], image: Any) -> Image.Image | Raster:
    """Returns the one full-size page of the TIFF in `source`.

    Args:
        source: A path or a binary file.
        image: `source` as Pillow opened it, or None if Pillow cannot.
    """
    if image and not image.is_animated and is_lossless_in_pillow(image):
        _validate_description(str(image.tag_v2.get(_TAG.ImageDescription, "")))
        return image
    import tifffile

    if not isinstance(source, str):
        source.seek(0)
    with tifffile.TiffFile(source) as tiff:
        page_index = _select_page(tiff.pages)
        image = _seek_page(image, page_index)
        if image and is_lossless_in_pillow(image):
            return image
        return _decode_page(tiff.pages[page_index], image)


def is_lossless_in_pillow(image: Any) -> bool:
    """Returns whether Pillow decodes the current page of `image` without loss."""
    tags = image.tag_v2
    photometric = tags.get(_TAG.PhotometricInterpretation, _WHITE_IS_ZERO)
    if photometric not in (_WHITE_IS_ZERO, _BLACK_IS_ZERO, _RGB):
        return True  # palettes, CMYK, YCbCr and Lab have a fixed scale
    return (
        max(tags.get(_TAG.BitsPerSample, (1,))) <= 8
        and set(tags.get(_TAG.SampleFormat, (1,))) == {1}
        and tags.get(_TAG.Compression, 1) in _PILLOW_COMPRESSIONS
        and tags.get(_TAG.SamplesPerPixel, 1) in (1, 3 if image.mode == "RGB" else 1)
    )


def _seek_page(image: Any, page_index: int) -> Any:
    """Returns `image` at `page_index`, or None if Pillow has no mode for that page."""
    with contextlib.suppress(SyntaxError, KeyError, EOFError, ValueError):
        if image:
            image.seek(page_index)
        return image
    return None


def _validate_description(description: str) -> None:
    # ImageJ describes a very large stack on its first page, and writes no others.
    plane_count_match = re.search(r"(?m)^images=(\d+)$", description)
    if plane_count_match and int(plane_count_match[1]) > 1:
        raise ValueError(_STACK_MESSAGE)


def _select_page(pages: Any) -> int:
    """Returns the index of the one page that is no thumbnail or mask, and rejects a stack."""
    if not pages:
        raise ValueError("a corrupt TIFF that has no pages")
    _validate_description(pages[0].description)
    index_by_area: dict[int, int] = {}
    for index, page in enumerate(pages):
        if page.subfiletype & 0b101:  # marked as reduced, or a mask
            continue
        if index_by_area.setdefault(page.imagewidth * page.imagelength, index) != index:
            raise ValueError(_STACK_MESSAGE)
    largest, *others = sorted(index_by_area, reverse=True) or [0]
    if others and others[0] > largest / 3:  # an unmarked thumbnail has half the side, or less
        raise ValueError(_STACK_MESSAGE)
    return index_by_area.get(largest, 0)


def _count_color_bands(page: Any) -> int:
    """Returns 1 for gray or 3 for RGB, and rejects a `page` that is neither."""
    validate_pixel_count(page.imagewidth * page.imagelength)
    if page.imagedepth > 1:
        raise ValueError(_STACK_MESSAGE)
    if page.dtype is None or page.dtype.kind not in "buif":
        raise ValueError("a TIFF of complex or unknown samples; export their magnitude as one band")
    if page.photometric == _RGB or (page.photometric == _YCBCR and page.compression == 7):
        return 3
    if page.photometric not in (_WHITE_IS_ZERO, _BLACK_IS_ZERO):
        raise ValueError(
            f"a TIFF with unsupported PhotometricInterpretation={int(page.photometric)}; export "
            "it as RGB or as one gray band"
        )
    band_count = page.samplesperpixel
    if band_count in (3, 4):  # GDAL marks RGB of more than 8 bits as gray with extra samples
        return 3
    if band_count == 1 or (band_count == 2 and any(page.extrasamples)):
        return 1
    raise ValueError(f"a TIFF of {band_count} bands; export three as RGB, or one as gray")


def _decode_page(page: Any, image: Image.Image | None) -> Image.Image | Raster:
    """Decodes the tifffile `page`. `image` is the same page in Pillow, if that can open it."""
    color_count = _count_color_bands(page)
    # [planes, depth, h, w, interleaved bands], of which the first or the last is 1.
    stored = page.asarray(squeeze=False, maxworkers=1)
    samples = np.moveaxis(stored[:, 0], 0, 2).reshape(*stored.shape[2:4], -1)
    samples = apply_orientation(samples, page.tags.valueof(_TAG.Orientation))
    full_scale = 1 if samples.dtype.kind in "bf" else 2 ** int(np.max(page.bitspersample)) - 1
    if samples.dtype.kind == "i":
        full_scale //= 2
    if samples.dtype.kind in "bu" and full_scale < 255:
        samples, full_scale = (samples * (255 / full_scale)).round().astype(np.uint8), 255

    colors, alpha, nodata = samples[..., :color_count], None, _read_nodata(page)
    # Without ExtraSamples, a fourth band is alpha by convention.
    extra_kinds = page.extrasamples or (2,)
    if samples.shape[2] == color_count + 1 and extra_kinds[-1] != _UNSPECIFIED_SAMPLE:
        alpha = detect_alpha(samples[..., -1], full_scale)
    if alpha is not None:
        is_supported = page.compression in _PILLOW_COMPRESSIONS and samples.dtype == np.uint8
        if is_supported and image and image.has_transparency_data:
            return image
        if extra_kinds[-1] == _PREMULTIPLIED_ALPHA:
            straight = colors * (np.float32(255) / np.maximum(alpha, 1)[..., None])
            colors = np.minimum(straight, full_scale).astype(colors.dtype)
    if page.photometric == _WHITE_IS_ZERO:
        offset = -1 if colors.dtype.kind == "i" else full_scale
        colors, nodata = offset - colors, None if nodata is None else offset - nodata
    return Raster(colors, alpha, nodata, full_scale, lambda: image)


def _read_nodata(page: Any) -> float | None:
    """Returns GDAL_NODATA. tifffile's own `nodata` is 0 where the tag is missing."""
    try:
        return float(str(page.tags.valueof(_GDAL_NODATA)).replace(",", "."))
    except ValueError:
        return None
