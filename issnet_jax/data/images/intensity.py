"""The intensity ranges that map high-bit-depth images to 8 bits."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

_PATCHES_PER_SIDE = 128
# An image this many times the typical width outside the typical range is in other units.
OUTLIER_WIDTHS = 32


class IntensityRange(NamedTuple):
    """The intensities that map to 0 and to 255."""

    black: float
    white: float

    @classmethod
    def from_bounds(cls, bounds: Sequence[float] | None) -> Self | None:
        """Returns the range of `bounds`, a (black, white) pair, or None if it is None or empty."""
        return cls(*bounds) if bounds else None

    def map_to_uint8(self, intensities: np.ndarray) -> np.ndarray:
        """Maps `intensities`, of any numeric type, linearly to 0..255. NaN becomes 0."""
        width = self.white - self.black or 1.0
        needs_float64 = intensities.dtype == np.float64 or max(map(abs, self)) > 2**24
        scaled: np.ndarray = intensities.astype(np.float64 if needs_float64 else np.float32)
        with np.errstate(over="ignore"):  # no-data values near the limit of float32
            scaled -= self.black
            scaled *= 255 / width
        return np.fmin(np.fmax(scaled, 0, out=scaled), 255, out=scaled).round().astype(np.uint8)


def sample_patches(samples: np.ndarray) -> np.ndarray:
    """Returns a grid of 3x3 patches of `samples` [h, w, ...], as [patch_count, 9].

    Each band gives its own patches. Their medians ignore hot and dead pixels.
    """
    patch_size = min(3, *samples.shape[:2])
    row_stride, column_stride = (
        max(patch_size, length // _PATCHES_PER_SIDE) for length in samples.shape[:2]
    )
    windows = np.lib.stride_tricks.sliding_window_view(samples, (patch_size, patch_size), (0, 1))
    return windows[::row_stride, ::column_stride].reshape(-1, patch_size * patch_size)


def compute_percentile_range(medians: np.ndarray) -> IntensityRange:
    """Returns the range of the patch `medians`, without 0.05% of them at each end."""
    return IntensityRange(*np.percentile(medians, [0.05, 99.95], method="nearest").tolist())


def merge_intensity_ranges(ranges: Sequence[IntensityRange]) -> IntensityRange | None:
    """Returns a dataset's range from the `ranges` of its images, or None if there are none.

    A shared range preserves differences in brightness between images. It excludes 1% of the images
    at each end, such as overexposed frames. In a small dataset 1% rounds to no image, so extreme
    outliers are excluded first.
    """
    if not ranges:
        return None
    blacks, whites = np.array(ranges).T
    black, white = _compute_envelope(blacks, whites, 25)
    if margin := OUTLIER_WIDTHS * (white - black):
        is_inlier = (blacks >= black - margin) & (whites <= white + margin)
        blacks, whites = blacks[is_inlier], whites[is_inlier]
    return _compute_envelope(blacks, whites, 1)


def _compute_envelope(blacks: np.ndarray, whites: np.ndarray, percent: float) -> IntensityRange:
    """Returns the range that spans all but `percent` of `blacks` and of `whites`."""
    return IntensityRange(
        float(np.percentile(blacks, percent, method="nearest")),
        float(np.percentile(whites, 100 - percent, method="nearest")),
    )
