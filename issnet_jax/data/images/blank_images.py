"""Detection of high-bit-depth images whose content an intensity range would erase."""

from typing import NamedTuple

import numpy as np

from issnet_jax.data.images.intensity import OUTLIER_WIDTHS, IntensityRange
from issnet_jax.data.images.rasters import Raster

_MIN_VISIBLE_FRACTION = 0.25
# The standard deviation of patch medians divided by that of samples: about 0.4 for pure noise.
_MIN_STRUCTURE_RATIO = 0.7


class BlankTolerance(NamedTuple):
    """The thresholds beyond which an image counts as blank."""

    margin: float  # how far outside the range counts as inside, in widths of the range
    min_levels: float  # how many of the 255 output levels an image with structure must span
    allows_empty: bool  # whether an image that is constant or all no-data is always accepted


QUERY_TOLERANCE = BlankTolerance(margin=0.02, min_levels=2, allows_empty=False)
# Among the images that a range comes from, only those in other units are rejected.
DATASET_TOLERANCE = BlankTolerance(margin=OUTLIER_WIDTHS, min_levels=0.25, allows_empty=True)


def explain_blank(raster: Raster, intensity: IntensityRange, tolerance: BlankTolerance) -> str:
    """Returns why `raster` would be blank in the range `intensity`, or "" if within `tolerance`."""
    measured, width = raster.measured_range, intensity.white - intensity.black
    if tolerance.allows_empty and (measured is None or measured.black == measured.white):
        return ""
    if measured is None:
        return "all of its samples are NaN or no-data values"
    spread, margin = measured.white - measured.black, tolerance.margin * width
    low, high = intensity.black - margin, intensity.white + margin
    medians = raster.medians if raster.medians.size else np.array(measured)
    overlap = min(high, measured.white) - max(low, measured.black)
    is_clipped = (
        np.mean((medians >= low) & (medians <= high)) < _MIN_VISIBLE_FRACTION
        and overlap < _MIN_VISIBLE_FRACTION * spread
    )
    is_flattened = 0 < spread * 255 < tolerance.min_levels * width and _has_structure(raster)
    if not is_clipped and not is_flattened:
        return ""
    return (
        f"its intensities, {measured.black:g} to {measured.white:g}, would be blank in the shared "
        f"intensity range, {intensity.black:g} to {intensity.white:g}; export all images with the "
        "same bit depth and units"
    )


def _has_structure(raster: Raster) -> bool:
    """Returns whether `raster` holds more than noise. An empty frame is correctly blank."""
    if not raster.medians.size:
        return False
    medians = np.median(raster.patches, 1)
    is_data = (medians >= raster.medians.min()) & (medians <= raster.medians.max())
    return bool(medians[is_data].std() > _MIN_STRUCTURE_RATIO * raster.patches[is_data].std())
