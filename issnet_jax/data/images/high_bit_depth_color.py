"""PNG, PPM and JPEG 2000 color of more than 8 bits, of which Pillow keeps only the high byte.

imagecodecs is imported where it is used, so that 8-bit files avoid its import time.
"""

import re
from typing import Any

import numpy as np
from PIL import ExifTags

from issnet_jax.data.images.alpha import scale_alpha
from issnet_jax.data.images.rasters import Raster, apply_orientation

_JPEG2000_HEADER_BYTES = 2**16
# The codestream's SIZ segment, up to the bit depth of the first component.
_JPEG2000_DEPTH = re.compile(rb"\xff\x4f\xff\x51.{38}(.)", re.DOTALL)


def read_full_scale(image: Any) -> int:
    """Returns the nominal white of `image`, which Pillow has opened and not yet loaded.

    It is 255 for all images that Pillow decodes without loss.
    """
    if image.mode not in ("RGB", "RGBA", "LA") or not image.tile:
        return 255
    arguments = image.tile[0].args
    if image.format == "PNG" and str(arguments).endswith(";16B"):
        return 65535
    if image.format == "PPM" and isinstance(arguments, tuple):
        return max(255, arguments[-1])
    if image.format == "JPEG2000":
        image.fp.seek(0)
        if depth := _JPEG2000_DEPTH.search(image.fp.read(_JPEG2000_HEADER_BYTES)):
            return max(255, 2 ** ((depth[1][0] & 0x7F) + 1) - 1)
    return 255


def decode_high_bit_depth_color(image: Any, full_scale: int) -> Raster:
    """Decodes the file of the Pillow `image`, for which `read_full_scale` gave `full_scale`."""
    import imagecodecs

    image.fp.seek(0)
    content = image.fp.read()
    if image.format == "PNG":
        samples = imagecodecs.png_decode(content)
    elif image.format == "JPEG2000":
        samples = imagecodecs.jpeg2k_decode(content, planar=False)
    else:
        samples = _decode_ppm(image, content[image.tile[0].offset :])
    if image.format == "PNG" and b"eXIf" in content:  # Pillow decodes the pixels to search for it
        samples = apply_orientation(samples, image.getexif().get(ExifTags.Base.Orientation))
    color_count = 3 if samples.shape[2] >= 3 else 1
    alpha = scale_alpha(samples[..., -1], full_scale) if samples.shape[2] > color_count else None
    return Raster(samples[..., :color_count], alpha, None, full_scale, lambda: image)


def _decode_ppm(image: Any, body: bytes) -> np.ndarray:
    sample_count = image.height * image.width * 3
    if image.tile[0].codec_name == "ppm_plain":
        samples = np.array(re.sub(rb"#.*", b"", body).split()[:sample_count], np.uint16)
    else:
        samples = np.frombuffer(body, ">u2", sample_count).astype(np.uint16)
    return samples.reshape(image.height, image.width, 3)
