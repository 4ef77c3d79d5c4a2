"""A contact sheet: rows of captioned thumbnails, as one self-contained HTML page."""

import io
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

from issnet_jax.base.outputs import replace_output
from issnet_jax.reporting.html_pages import CaptionedImage, render_page

THUMBNAIL_SIZE = 128  # pixels
_JPEG_QUALITY = 85


class Thumbnail(NamedTuple):
    """An image of a contact sheet."""

    pixels: np.ndarray  # uint8 [height, width, 3]
    caption: str


def write_contact_sheet(
    path: Path, title: str, notes: Sequence[str], rows: Mapping[str, Sequence[Thumbnail]]
) -> None:
    """Writes a contact sheet. All text is escaped.

    Args:
        path: The HTML file.
        title: The page's title and heading.
        notes: The paragraphs under the heading.
        rows: The thumbnails of each row, by the row's heading.

    Raises:
        UserError: `path` was edited, or issnet did not write it.
    """
    page = render_page(
        "contact_sheet.html",
        title,
        notes=notes,
        rows={heading: list(map(_encode_thumbnail, row)) for heading, row in rows.items()},
        thumbnail_size=THUMBNAIL_SIZE,
    )
    with replace_output(path) as temporary_path:
        temporary_path.write_text(page, encoding="utf-8", errors="replace")


def _encode_thumbnail(thumbnail: Thumbnail) -> CaptionedImage:
    buffer = io.BytesIO()
    Image.fromarray(thumbnail.pixels).save(buffer, "JPEG", quality=_JPEG_QUALITY)
    return CaptionedImage(buffer.getvalue(), "image/jpeg", thumbnail.caption)
