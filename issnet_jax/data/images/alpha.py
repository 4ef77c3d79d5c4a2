"""Distinguishing opacity from a data band, such as near infrared, that is stored as alpha."""

import numpy as np

_SAMPLED_ROWS = 256


def scale_alpha(band: np.ndarray, opaque_value: float) -> np.ndarray:
    """Returns `band` as uint8 opacity, with 255 at `opaque_value`."""
    scaled = np.nan_to_num(band.astype(np.float32)) * (255 / opaque_value)
    return scaled.clip(0, 255).round().astype(np.uint8)


def detect_alpha(band: np.ndarray, opaque_value: float) -> np.ndarray | None:
    """Returns `band` [h, w] as uint8 opacity, or None if its values are measurements.

    Opacity is mostly 0 or `opaque_value`, or else a noise-free gradient that reaches one of them.
    A measured band has texture, and reaches those values only in a few pixels.
    """
    maximum = float(np.nan_to_num(band).max())
    if maximum <= 0 or maximum > opaque_value:
        return None
    if band.dtype != np.uint8 and maximum in (255, 1023, 4095, 16383):
        opaque_value = maximum  # opacity with fewer bits than the sample type
    rows = band[:: max(1, len(band) // _SAMPLED_ROWS)].astype(np.float64) / opaque_value
    opaque_fraction, transparent_fraction = np.mean(rows == 1), np.mean(rows == 0)
    is_cutout = opaque_fraction > 0 and (
        opaque_fraction + transparent_fraction >= 0.9
        or min(opaque_fraction, transparent_fraction) >= 0.05
    )
    reaches_limit = maximum == opaque_value or transparent_fraction >= 0.01
    if is_cutout or (reaches_limit and _is_smooth(rows)):
        return scale_alpha(band, opaque_value)
    return None


def _is_smooth(rows: np.ndarray) -> bool:
    """Returns whether the partial opacities in `rows`, from 0 to 1, vary without noise."""
    is_partial = (rows[:, 1:-1] > 0) & (rows[:, 1:-1] < 1)
    curvature = np.abs(np.diff(rows, 2, axis=1))[is_partial]
    if not curvature.size:
        return True
    # Dark measurements, such as the infrared of water, are smooth in absolute terms.
    return bool(rows.max() >= 0.25 and np.mean(curvature <= 1.5 / 255) >= 0.8)
