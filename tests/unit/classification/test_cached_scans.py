import shutil

import numpy as np
import pytest
from numpy.testing import assert_array_equal, assert_equal
from PIL import Image

from issnet_jax.classification.cached_scans import scan_intensity_range, scan_signatures
from issnet_jax.data.copies import read_signatures
from issnet_jax.data.image_inputs import compute_intensity_range, wrap_images
from issnet_jax.data.images.intensity import IntensityRange
from issnet_jax.storage.cache_usage import prune_cache
from tests.support import inputs

PIXELS = inputs.create_pixels(3, 36)


@pytest.fixture
def paths(tmp_path, monkeypatch):
    """An 8-bit image and two 16-bit images, with an empty cache."""
    monkeypatch.setenv("ISSNET_CACHE", str(tmp_path / "cache"))
    paths = [tmp_path / name for name in ("a.jpg", "b.png", "c.png")]
    arrays = PIXELS[0], PIXELS[1, ..., 0] * np.uint16(9), PIXELS[2, ..., 0] * np.uint16(40)
    for path, array in zip(paths, arrays, strict=True):
        Image.fromarray(array).save(path)
    return paths


def assert_matches_uncached(images):
    images = wrap_images(images)
    intensity = compute_intensity_range(images)
    expected_signatures = read_signatures(images, intensity)
    for _ in ("cold", "warm"):
        assert scan_intensity_range(images, "model") == intensity
        assert_equal(scan_signatures(images, intensity, "model"), expected_signatures)


def test_scans_changed_file_or_subset_match_uncached(paths):
    assert_matches_uncached([*paths, PIXELS[1]])
    assert_matches_uncached(paths[:2])  # which has another range
    assert_matches_uncached(paths[:1])  # which has none
    assert_matches_uncached(paths[1:2])
    shutil.copy2(paths[2], paths[1])
    assert_matches_uncached(paths[1:2])


def test_scan_signatures_other_range_is_recomputed(paths):
    images = wrap_images(paths)
    for intensity in (IntensityRange(0.0, 2000.0), IntensityRange(0.0, 9000.0), None):
        signatures = scan_signatures(images, intensity, "model")
        assert_equal(signatures, read_signatures(images, intensity))


def test_scan_intensity_range_unreadable_file_is_skipped(paths):
    paths[2].write_text("not an image")
    expected = compute_intensity_range(wrap_images(paths[:2]))
    assert_array_equal(scan_intensity_range(wrap_images(paths), "model"), expected)


def test_prune_cache_database_without_features_is_readable(paths):
    scan_intensity_range(wrap_images(paths), "model")
    freed, skipped = prune_cache()
    assert not freed and not skipped
