"""The file extensions of images, and hints for converting the unsupported formats."""

# The only formats that Pillow may try, since its EPS reader executes the file as a program.
PILLOW_FORMATS = ("JPEG", "PNG", "TIFF", "BMP", "GIF", "WEBP", "PPM", "AVIF", "JPEG2000")

READABLE_EXTENSIONS = frozenset(
    {"jpg", "jpeg", "jpe", "jfif", "png", "tif", "tiff", "bmp", "gif", "webp"}
    | {"ppm", "pgm", "pbm", "pnm", "avif", "jp2"}
)

MAX_PIXELS = 175_000_000  # just under Pillow's own limit
TOO_LARGE_MESSAGE = f"it has over {MAX_PIXELS // 10**6} million pixels; downscale or tile it"

EXPORT_PLANES_HINT = "export one TIFF or PNG for each plane, or a projection, such as with Fiji"
_EXTENSIONS_BY_HINT = {
    f"a proprietary microscopy format; {EXPORT_PLANES_HINT}": (
        "czi zvi lsm nd2 lif lof oib oif oir vsi ims stk dv dm3 dm4 mrc"
    ),
    "a whole-slide image; export tiles as PNG or TIFF, such as with QuPath": "svs ndpi scn mrxs",
    "a medical imaging format; export each slice as a 16-bit PNG or TIFF": "dcm dicom nii nrrd",
    "a camera raw file; export it as JPEG or TIFF": "dng cr2 cr3 nef arw orf raf rw2",
    "a HEIF photo; export it as JPEG": "heic heif",
}
UNSUPPORTED_FORMAT_HINTS = {
    extension: hint
    for hint, extensions in _EXTENSIONS_BY_HINT.items()
    for extension in extensions.split()
}


def validate_pixel_count(pixel_count: int) -> None:
    """Raises `ValueError` if `pixel_count` exceeds `MAX_PIXELS`."""
    if pixel_count > MAX_PIXELS:
        raise ValueError(TOO_LARGE_MESSAGE)


def get_extension(name: str) -> str:
    """Returns the extension of the file `name` in lowercase, without the dot, or "" if none."""
    _, dot, extension = name.rpartition(".")
    return extension.lower() if dot else ""


def is_image(name: str) -> bool:
    """Returns whether the file `name` has an image extension.

    Unsupported formats count, so that they are reported instead of silently skipped.
    """
    extension = get_extension(name)
    return extension in READABLE_EXTENSIONS or extension in UNSUPPORTED_FORMAT_HINTS
