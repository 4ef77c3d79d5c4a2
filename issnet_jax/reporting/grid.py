"""The content-by-style grid of the paper's Fig. 3."""

import math

import numpy as np
from PIL import Image

_GAP_PIXELS = 4
_MIN_CELL_PIXELS = 96


def render_style_grid(content: np.ndarray, styles: np.ndarray, stylized: np.ndarray) -> Image.Image:
    """Returns a grid of images. Small images are enlarged by an integer factor.

    Args:
        content: The first column, uint8 [content_count, height, width, 3].
        styles: The first row, uint8 [style_count, height, width, 3].
        stylized: The other cells, uint8 [content_count, style_count, height, width, 3].
    """
    corner = np.full_like(content[0], 255)
    rows = [[corner, *styles]]
    rows += [[image, *row] for image, row in zip(content, stylized, strict=True)]
    scale = math.ceil(_MIN_CELL_PIXELS / len(corner))
    cells = np.array(rows).repeat(scale, 2).repeat(scale, 3)
    padding = [(0, 0), (0, 0), (0, _GAP_PIXELS), (0, _GAP_PIXELS), (0, 0)]
    cells = np.pad(cells, padding, constant_values=255)
    pixels = np.vstack([np.hstack(list(row)) for row in cells])
    return Image.fromarray(pixels[:-_GAP_PIXELS, :-_GAP_PIXELS])
