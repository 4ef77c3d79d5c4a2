"""`issnet cache`, on caches that the real code filled."""

import argparse
import errno
import fcntl
import os
import shutil
import sqlite3
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
from jax._src.lru_cache import LRUCache
from numpy.testing import assert_array_equal

from issnet_jax.base import buckets
from issnet_jax.base.files import TEMPORARY_PREFIX, write_atomically
from issnet_jax.classification.feature_cache import FeatureCache
from issnet_jax.commands.cache import run_command
from issnet_jax.data import cache_entries
from issnet_jax.data.image_cache import CachedImages, decode_datasets
from issnet_jax.data.sources.locations import locate_dataset
from issnet_jax.storage.cache_usage import measure_cache, prune_cache
from issnet_jax.storage.workdir_lock import lock_workdir
from tests.support import inputs

DIGEST = "0123456789abcdef"


@pytest.fixture(autouse=True)
def cache_directory(tmp_path, monkeypatch):
    monkeypatch.setenv("ISSNET_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def dataset_directory(tmp_path):
    return inputs.write_class_directories(tmp_path / "set")


def open_dataset(location):
    return locate_dataset(str(location), "data.source", [Path()]).open_labeled()


def decode_images(location, image_size=16):
    decode_datasets([images := CachedImages(open_dataset(location), image_size)])
    return images


def store_features(cache, path):
    key = os.fsencode(path), "signature"
    cache.put([(key, False, np.ones(4))])
    return key


def store_program(cache_directory, name):
    """Writes a program through JAX's own cache, and returns its files."""
    directory, key = cache_directory / f"compiled-{os.getuid()}", f"jit_{name}-{DIGEST * 4}"
    LRUCache(str(directory), max_size=2**20).put(key, b"program")
    return sorted(directory.glob(f"{key}-*"))


def set_age(paths, days):
    for path in paths:
        os.utime(path, (time.time() - days * 86_400,) * 2)


def release_usage_locks():
    """Releases the locks that the exit of this process would."""
    buckets._usage_locks.close()
    buckets._acquire_usage_lock.cache_clear()


def list_paths(directory):
    return set(directory.rglob("*"))


def capture_output(capsys, *, prune):
    run_command(argparse.Namespace(prune=prune))
    return capsys.readouterr().out.splitlines()


def test_run_command_full_cache_lists_every_category(gcs_server, cache_directory, capsys):
    inputs.write_class_directories(gcs_server.root / "bucket/set")
    decode_images("gs://bucket/set", 32)
    buckets.fetch_local_copy("gs://bucket/set/class 0")
    store_program(cache_directory, "step")
    with FeatureCache("model", "") as cache:
        store_features(cache, cache_directory)
    (database_path,) = cache_directory.rglob("*.sqlite")
    header, *rows = capture_output(capsys, prune=False)
    assert header == f"Cache directory: {cache_directory} ($ISSNET_CACHE)"
    assert [row.partition("B  ")[2] for row in rows] == [
        "decoded images: set, 32 px (gs://bucket/set)",
        f"features: model {database_path.stem}",
        "compiled programs",
        "bucket copies: class 0",
        "listings: bucket datasets",
        "total",
    ]
    *sizes, total = (float(row.split()[0]) for row in rows)
    assert total == pytest.approx(sum(sizes), abs=0.3)
    assert sizes[0] >= 18 * 32 * 32 * 3 / 1e3


def test_measure_cache_sparse_entry_counts_only_decoded_rows(dataset_directory):
    dataset = open_dataset(dataset_directory)
    decode_datasets([CachedImages(dataset.select_files(dataset.files[:1]), 256)])
    (usage,) = measure_cache()
    assert 1 <= usage.byte_count / (256 * 256 * 3) < 2


def test_run_command_missing_cache_creates_nothing_and_skips_jax(cache_directory):
    code = """
import argparse, sys
from issnet_jax.commands.cache import run_command
for prune in (False, True):
    run_command(argparse.Namespace(prune=prune))
assert "jax" not in sys.modules
"""
    output = subprocess.check_output([sys.executable, "-c", code], text=True)
    assert "The cache is empty." in output and "Nothing was freed." in output
    assert not cache_directory.exists()


def test_prune_cache_missing_dataset_frees_only_its_entry(dataset_directory, tmp_path, capsys):
    decode_images(inputs.write_class_directories(tmp_path / "kept"))
    running = decode_images(dataset_directory)
    expected_pixels, (kept, stale) = running[:].copy(), measure_cache()
    dataset_directory.rename(tmp_path / "moved")
    _, row, total, _ = capture_output(capsys, prune=True)
    assert row.strip() == f"{stale.byte_count / 1e3:.1f} kB  decoded images: {stale.name}"
    assert total.endswith("total freed")
    assert (measure_cache(), prune_cache()) == ([kept], ([], []))
    assert_array_equal(running[:], expected_pixels)
    (tmp_path / "moved").rename(dataset_directory)
    assert_array_equal(decode_images(dataset_directory)[:], expected_pixels)


@pytest.mark.parametrize(("version_offset", "expected_count"), [(-1, 0), (1, 1)])
def test_prune_cache_other_decoder_frees_only_older_entry(
    dataset_directory, monkeypatch, version_offset, expected_count
):
    version = cache_entries.DECODER_VERSION + version_offset
    monkeypatch.setattr(cache_entries, "DECODER_VERSION", version)
    decode_images(dataset_directory)
    prune_cache()
    assert len(measure_cache()) == expected_count


def test_prune_cache_earlier_release_keeps_only_reused_entry(dataset_directory, cache_directory):
    for image_size in (8, 16):
        decode_images(dataset_directory, image_size)
    for path in cache_directory.rglob("*.npz"):
        with np.load(path) as index:
            arrays = {name: index[name] for name in index if name != "description"}
        np.savez(path, **arrays)
    decode_images(dataset_directory, 8)
    assert [usage.name for usage in prune_cache().freed] == ["unknown dataset"]
    assert [usage.name for usage in measure_cache()] == [f"set, 8 px ({dataset_directory})"]


def test_prune_cache_partial_file_is_deleted_only_without_lock(dataset_directory, cache_directory):
    images = decode_images(dataset_directory)
    expected_paths = list_paths(cache_directory)
    (index_path,) = cache_directory.rglob("*.npz")
    with cache_entries.open_cache_entry(images.dataset, 16):
        partial_path = index_path.with_name(f"{TEMPORARY_PREFIX}01234567-{index_path.name}")
        shutil.copy(index_path, partial_path)
        assert [reason for _, reason in prune_cache().skipped] == ["in use by another process"]
        assert partial_path.exists()
    assert len(prune_cache().freed) == 1
    assert list_paths(cache_directory) == expected_paths


@pytest.mark.parametrize(
    ("module", "function_name", "error_number", "expected_reason"),
    [
        (os, "unlink", errno.EROFS, "Read-only file system"),  # file modes would not bind root
        (fcntl, "flock", errno.ENOSYS, "the file system has no locks"),
    ],
)
def test_prune_cache_unsupported_file_system_reports_skipped_entry(
    dataset_directory, monkeypatch, capsys, module, function_name, error_number, expected_reason
):
    def raise_error(*arguments, **options):
        raise OSError(error_number, os.strerror(error_number))

    decode_images(dataset_directory)
    shutil.rmtree(dataset_directory)
    with monkeypatch.context() as patch:
        patch.setattr(module, function_name, raise_error)
        _, summary, skipped, _ = capture_output(capsys, prune=True)
    assert summary == "Nothing was freed." and skipped.endswith(f": {expected_reason}.")
    assert len(measure_cache()) == 1


def test_prune_cache_user_files_and_symlinks_are_kept(dataset_directory, cache_directory, tmp_path):
    decode_images(dataset_directory)
    shutil.rmtree(dataset_directory)
    (entry,) = (cache_directory / "images").iterdir()
    external_entry = shutil.copytree(entry, tmp_path / "external" / DIGEST)
    user_files = [
        *("notes.txt", ".partial-notes", "images/cat/1.png", f"images/{entry.name}/notes.npz"),
        *(f"images/{DIGEST[::-1]}/{DIGEST}.npz", f"embeddings/{DIGEST}.sqlite", "tfds/a.json"),
        *("compiled-1/page-cache", "placeholders/a.png", f"written/{DIGEST * 4}"),
    ]
    for file in user_files:
        (cache_directory / file).parent.mkdir(exist_ok=True, parents=True)
        (cache_directory / file).write_text("user data")
        set_age([cache_directory / file], 99)
    (cache_directory / "images" / DIGEST).symlink_to(external_entry)
    (entry / f"{DIGEST}.pixels").symlink_to(next(external_entry.glob("*.pixels")))
    (tmp_path / "external" / DIGEST[::-1] / "model").mkdir(parents=True)
    (tmp_path / "external" / DIGEST[::-1] / ".copying").touch()
    (cache_directory / "buckets").symlink_to(tmp_path / "external")
    paths_before = list_paths(tmp_path)
    prune_cache()
    expected_deleted = {entry / path.name for path in external_entry.glob("*.*")}
    assert paths_before ^ list_paths(tmp_path) == expected_deleted


def test_prune_cache_features_frees_only_orphaned_or_unused(tmp_path, cache_directory):
    with FeatureCache("unused", "") as cache:
        store_features(cache, tmp_path)
    set_age(cache_directory.rglob("*.sqlite"), 31)
    with FeatureCache("used", "") as used, FeatureCache("orphaned", "") as orphaned:
        key = store_features(used, tmp_path)
        for cache in (used, orphaned):
            store_features(cache, tmp_path / "missing.png")
        assert (len(prune_cache().freed), len(measure_cache())) == (2, 1)
        store_features(orphaned, tmp_path)  # an open cache continues in a new database
        assert used.get(key).tolist() == orphaned.get(key).tolist() == [1] * 4


def test_prune_cache_features_in_transaction_are_skipped(tmp_path, cache_directory):
    with FeatureCache("model", "") as cache:
        store_features(cache, tmp_path / "missing.png")
    (path,) = cache_directory.rglob("*.sqlite")
    connection = sqlite3.connect(path)
    connection.execute("BEGIN IMMEDIATE")
    assert [reason for _, reason in prune_cache().skipped] == ["database is locked"]
    connection.close()
    assert path.exists()


def test_prune_cache_programs_frees_only_unused(cache_directory):
    used_paths, unused_paths = (store_program(cache_directory, name) for name in ("a", "b"))
    set_age([*unused_paths, used_paths[1]], 31)  # compiled long ago, but the -atime file is recent
    prune_cache()
    assert sorted(cache_directory.rglob("jit_*")) == used_paths


def test_prune_cache_bucket_copies_are_kept_until_run_exits(gcs_server):
    inputs.write_class_directories(gcs_server.root / "bucket/model")
    read_copy = buckets.fetch_local_copy("gs://bucket/model")
    with lock_workdir("gs://bucket/run") as write_copy:
        assert (len(prune_cache().skipped), read_copy.exists()) == (2, True)
        release_usage_locks()  # as with an earlier release, which takes only the workdir's lock
        prune_cache()
        assert (read_copy.exists(), write_copy.exists()) == (False, True)
    prune_cache()
    assert measure_cache() == []
    assert len(list(buckets.fetch_local_copy("gs://bucket/model").rglob("*.png"))) == 18


def test_prune_cache_bucket_dataset_needs_no_new_download(gcs_server):
    inputs.write_class_directories(gcs_server.root / "bucket/set")
    locations = "gs://bucket/set", buckets.fetch_local_copy("gs://bucket/set")  # as for TFDS
    for location in locations:
        decode_images(location)
    release_usage_locks()
    assert prune_cache() == ([], [])
    gcs_server.requests.clear()
    decode_images(locations[0])
    assert gcs_server.list_keys("DOWNLOAD") == []


def test_prune_cache_hard_linked_copies_count_once(gcs_server):
    with lock_workdir("gs://bucket/run") as workdir, write_atomically(workdir / "file") as path:
        path.write_bytes(os.urandom(10**5))
    assert (buckets.fetch_local_copy("gs://bucket/run") / "file").samefile(workdir / "file")
    release_usage_locks()
    assert 10**5 <= sum(usage.byte_count for usage in prune_cache().freed) < 2 * 10**5
