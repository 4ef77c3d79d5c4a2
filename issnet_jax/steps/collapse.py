"""Measures whether a teacher's output has collapsed to flat or saturated images."""

from typing import Any, NamedTuple

import numpy as np
from jax import Array

type Images = Array | np.ndarray  # JAX in a step, and NumPy on the host

_GRAY_LEVEL = 1 / 255


class _Limits(NamedTuple):
    min_range: float  # an image is flat if no channel spans this
    max_clipped_fraction: float  # of its values, within 2 levels of black or white


_OUTPUT_LIMITS = _Limits(2 * _GRAY_LEVEL, 0.9)
# Wider, since a working teacher may map a low-contrast or nearly binary input beyond
# `_OUTPUT_LIMITS`.
_INPUT_LIMITS = _Limits(32 * _GRAY_LEVEL, 0.75)


def _measure_degenerate_fraction(images: Images, limits: _Limits) -> Any:
    is_flat = (images.max((1, 2)) - images.min((1, 2)) < limits.min_range).all(-1)
    is_clipped = (images < 2 * _GRAY_LEVEL) | (images > 1 - 2 * _GRAY_LEVEL)
    return (is_flat | (is_clipped.mean((1, 2, 3)) > limits.max_clipped_fraction)).mean()


def measure_collapse(stylized: Images, content: Images, styles: Images) -> Any:
    """Returns the fraction of `stylized` that is flat or saturated, beyond what the inputs explain.

    The fractions of low-contrast or nearly binary images in `content` and `styles`, such as line
    drawings, are subtracted. All three are [n, height, width, 3] in [0, 1].
    """
    input_fraction = sum(_measure_degenerate_fraction(x, _INPUT_LIMITS) for x in (content, styles))
    return (_measure_degenerate_fraction(stylized, _OUTPUT_LIMITS) - input_fraction).clip(0)
