"""Decoded samples that no Pillow mode holds, and their conversion to 8 bits."""

import dataclasses
import functools
from collections.abc import Callable

import numpy as np
from PIL import Image

from issnet_jax.data.images.intensity import (
    IntensityRange,
    compute_percentile_range,
    sample_patches,
)
from issnet_jax.data.images.sentinels import remove_sentinels


@dataclasses.dataclass(frozen=True, eq=False)
class Raster:
    """An upright image in its own sample type.

    Attributes:
        samples: [h, w, 1] gray or [h, w, 3] RGB, increasing with brightness.
        alpha: [h, w] uint8 opacity, or None for an opaque image.
        nodata: The declared value of missing samples. NaN and infinities are always missing.
        full_scale: The nominal white of color samples, or None if the format has none.
        open_legacy: Returns the image as decoder version 2 opened it, or None if that failed.
    """

    samples: np.ndarray
    alpha: np.ndarray | None = None
    nodata: float | None = None
    full_scale: float | None = None
    open_legacy: Callable[[], Image.Image | None] = lambda: None

    @functools.cached_property
    def patches(self) -> np.ndarray:
        """[patch_count, 9] float64: the sampled patches that have no missing sample."""
        patches = sample_patches(self.samples)
        is_valid = self._find_valid(patches).all(1)
        if self.alpha is not None:
            alpha = np.broadcast_to(self.alpha[..., None], self.samples.shape)
            is_valid &= sample_patches(alpha).all(1)
        return patches[is_valid].astype(np.float64)

    @functools.cached_property
    def medians(self) -> np.ndarray:
        """The medians of `patches`, without undeclared no-data values."""
        return remove_sentinels(np.median(self.patches, 1))

    @functools.cached_property
    def measured_range(self) -> IntensityRange | None:
        """The range of the valid samples, or None if there are none."""
        if self.medians.size:
            measured = compute_percentile_range(self.medians)
            if measured.black < measured.white:
                return measured
        # On a constant background, isolated pixels are the content.
        values = np.unique(self.samples[self._find_valid(self.samples)])
        values = remove_sentinels(values.astype(np.float64))
        return IntensityRange(float(values[0]), float(values[-1])) if values.size else None

    @property
    def default_range(self) -> IntensityRange | None:
        """`measured_range`, or the nominal range for color that uses its top bit."""
        measured = self.measured_range
        if measured and self.full_scale and self.samples.shape[2] == 3:
            uses_top_bit = self.full_scale / 2 < measured.white <= self.full_scale
            if uses_top_bit and measured.black >= 0:
                return IntensityRange(0.0, float(self.full_scale))
        return measured

    def convert_to_8_bits(self, intensity: IntensityRange | None) -> Image.Image:
        """Returns a Pillow image in `intensity` or `default_range`. Missing data is black."""
        bands = list(np.moveaxis(self.samples, 2, 0))
        if self.samples.dtype != np.uint8:
            intensity = intensity or self.default_range or IntensityRange(0.0, 1.0)
            bands = [intensity.map_to_uint8(band) * self._find_valid(band) for band in bands]
        if self.alpha is not None:
            bands.append(self.alpha)
        return Image.fromarray(bands[0] if len(bands) == 1 else np.stack(bands, 2))

    def _find_valid(self, samples: np.ndarray) -> np.ndarray:
        is_valid = np.isfinite(samples)
        if self.nodata is not None:
            with np.errstate(over="ignore"):  # `nodata` may exceed the sample type
                is_valid &= samples != self.nodata
        return is_valid


def apply_orientation(samples: np.ndarray, orientation: object) -> np.ndarray:
    """Returns a view of `samples` [h, w, ...] that is upright for the EXIF `orientation`."""
    if orientation in (5, 6, 7, 8):
        samples = samples.swapaxes(0, 1)
    if orientation in (2, 3, 6, 7):
        samples = samples[:, ::-1]
    return samples[::-1] if orientation in (3, 4, 7, 8) else samples
