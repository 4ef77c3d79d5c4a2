import numpy as np
import pytest
from numpy.testing import assert_array_equal

from issnet_jax.classification.feature_cache import FeatureCache

KEY, FEATURES = (b"/a.png", "signature"), np.arange(1, 65, dtype="<f4")


@pytest.fixture
def database_path(tmp_path, monkeypatch):
    monkeypatch.setenv("ISSNET_CACHE", str(tmp_path))
    with FeatureCache("model", "range") as cache:
        cache.put([(KEY, False, FEATURES), ((b"/16-bit.tif", "signature"), True, -FEATURES)])
    return next(tmp_path.rglob("*.sqlite"))


def test_get_changed_file_or_range_misses(database_path):
    with FeatureCache("model", "other range") as cache:
        assert_array_equal(cache.get(KEY), FEATURES)
        assert cache.get((b"/a.png", "other signature")) is None
        assert cache.get((b"/16-bit.tif", "signature")) is None


@pytest.mark.parametrize(
    "corrupt_content",
    [
        lambda content: content.replace(FEATURES.tobytes(), bytes(FEATURES.nbytes)),
        lambda content: content.replace(b"checksum", b"checksuX"),
        lambda content: content.replace(b"CREATE", b"\xff\xfeEATE"),
        lambda content: content[:5000],
        lambda content: content[:4096] + b"\xff" * (len(content) - 4096),
        lambda content: b"not a database" * 99,
    ],
)
def test_get_corrupt_database_misses_and_is_rebuilt(database_path, corrupt_content):
    database_path.write_bytes(corrupt_content(database_path.read_bytes()))
    with FeatureCache("model", "range") as cache:
        assert cache.get(KEY) is None
        cache.put([(KEY, False, FEATURES)])
    with FeatureCache("model", "range") as cache:
        assert_array_equal(cache.get(KEY), FEATURES)
