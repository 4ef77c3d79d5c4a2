"""The intensity range and the copy signatures of images, cached beside a model's features.

A fit needs both for every support image, and would otherwise open files whose features are cached.
"""

import contextlib
from collections.abc import Callable, Sequence

import numpy as np
from PIL import Image

from issnet_jax.base.hashing import compute_digest
from issnet_jax.base.parallel import map_parallel
from issnet_jax.classification.feature_cache import FeatureCache, compute_cache_key
from issnet_jax.data.copies import Signature, compute_signature
from issnet_jax.data.image_inputs import ImageInput
from issnet_jax.data.images.decoding import UnreadableImageError, measure_intensity_range
from issnet_jax.data.images.intensity import IntensityRange, merge_intensity_ranges


def scan_intensity_range(images: Sequence[ImageInput], model_key: str) -> IntensityRange | None:
    """Returns `compute_intensity_range` of `images`, cached in the database of `model_key`."""

    def read_bounds(image: ImageInput) -> np.ndarray | None:
        with contextlib.suppress(UnreadableImageError), image.open() as opened_image:
            return np.array(measure_intensity_range(opened_image) or (), np.float64)
        return None  # decoding reports the error later

    with FeatureCache(model_key, "", "intensity_ranges") as cache:
        rows = _map_with_cache(read_bounds, images, cache)
    return merge_intensity_ranges([IntensityRange(*row.tolist()) for row in rows if row.size])


def scan_signatures(
    images: Sequence[ImageInput], intensity: IntensityRange | None, model_key: str
) -> list[Signature]:
    """Returns `read_signatures` of `images` and `intensity`, cached under `model_key`."""

    def read_signature(image: ImageInput) -> np.ndarray:
        with image.open() as opened_image:
            digest, thumbnail = compute_signature(opened_image, intensity)
        return np.frombuffer(digest.encode() + thumbnail.tobytes(), np.uint8)

    # A fixed image's signature changes with `intensity`, and with the code of `compute_signature`.
    probe = compute_signature(Image.radial_gradient("L"), intensity)
    with FeatureCache(model_key, compute_digest(*probe, intensity), "signatures") as cache:
        rows = _map_with_cache(read_signature, images, cache)
    length, shape = len(probe.digest), probe.thumbnail.shape
    return [Signature(row[:length].tobytes().decode(), row[length:].reshape(shape)) for row in rows]


def _map_with_cache(
    read_row: Callable[[ImageInput], np.ndarray | None],
    images: Sequence[ImageInput],
    cache: FeatureCache,
) -> list[np.ndarray]:
    """Returns `read_row` of each of `images`, from `cache` if possible. It omits None results."""
    keys = [compute_cache_key(image) for image in images]
    rows = [cache.get(key) if key else None for key in keys]
    missing_indices = [index for index, row in enumerate(rows) if row is None]
    new_rows, new_items = map_parallel(read_row, [images[i] for i in missing_indices]), []
    for index, row in zip(missing_indices, new_rows, strict=True):
        rows[index] = row
        if row is not None and (key := keys[index]):
            new_items.append((key, True, row))
    if new_items:
        cache.put(new_items)
    return [row for row in rows if row is not None]
