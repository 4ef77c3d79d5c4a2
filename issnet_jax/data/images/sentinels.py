"""Detection of no-data values that a file does not declare."""

import numpy as np

_NEGATIVE_SENTINELS = (-999, -9999, -99999, -999999, -32767, -32768, -(2**31) + 1, -(2**31))
_POSITIVE_SENTINELS = (9999, 99999, 999999, 32767, 65535, 2**31 - 1, 2**32 - 1)
_MIN_FILL_MAGNITUDE = 1e15  # covers 1e20, NetCDF's 9.97e36 and the limits of float32


def remove_sentinels(values: np.ndarray) -> np.ndarray:
    """Returns the 1-D float64 `values` without those that mark missing data.

    A sentinel is a minimum or maximum that a gap separates from all other values. The less
    conventional the value, the wider that gap must be.
    """
    values = values[np.abs(values) < _MIN_FILL_MAGNITUDE] if _has_fill_value(values) else values
    for find_extreme in (np.min, np.max, np.min):  # one sentinel can hide the gap of another
        if values.size and _is_sentinel(extreme := float(find_extreme(values)), values):
            values = values[values != extreme]
    return values


def _has_fill_value(values: np.ndarray) -> bool:
    """Returns whether the huge `values` are constants, as opposed to data in very small units."""
    return 0 < np.unique(values[np.abs(values) >= _MIN_FILL_MAGNITUDE]).size <= 2


def _is_sentinel(extreme: float, values: np.ndarray) -> bool:
    others = values[values != extreme]
    if not others.size:
        return extreme in _NEGATIVE_SENTINELS
    gap, spread = np.abs(others - extreme).min(), np.ptp(others)
    if extreme in _NEGATIVE_SENTINELS:
        return gap > spread / 2
    if not spread:  # a two-level image
        return False
    if extreme in _POSITIVE_SENTINELS:
        return gap > 4 * spread
    return extreme <= 0 and extreme < others.min() and gap > 32 * spread
