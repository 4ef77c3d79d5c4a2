import errno
import fcntl
import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from PIL import Image

from issnet_jax.base.errors import UserError
from issnet_jax.data import image_cache
from tests.support import inputs
from tests.support.runs import list_modification_times


@pytest.fixture(autouse=True)
def cache_directory(tmp_path, monkeypatch):
    monkeypatch.setenv("ISSNET_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def directory(tmp_path):
    return inputs.write_class_directories(tmp_path / "set")


@pytest.fixture
def decoded_files(monkeypatch):
    """The names of the files that get decoded."""
    names, render_image = [], image_cache.render_image

    def record_file(image, *arguments):
        names.append(image.filename)
        return render_image(image, *arguments)

    monkeypatch.setattr(image_cache, "render_image", record_file)
    return names


def decode_images(dataset, image_size=16):
    images = image_cache.CachedImages(dataset, image_size)
    image_cache.decode_datasets([images])
    return images


def resize_with_pillow(dataset, image_size=16):
    paths = [dataset.origin / file for file in dataset.files]
    return np.stack(
        [
            Image.open(path).resize((image_size, image_size), Image.Resampling.BILINEAR)
            for path in paths
        ]
    )


def test_cached_images_subsets_decode_each_requested_image_once(directory, decoded_files):
    dataset = inputs.open_dataset(directory)
    for files, expected_count in [
        (dataset.files[3:7], 4),
        (dataset.files[::2], 11),
        (dataset.files, 18),
    ] * 2:
        subset = dataset.select_files(files)
        assert_array_equal(decode_images(subset)[:], resize_with_pillow(subset))
        assert len(decoded_files) in (expected_count, 18)
    assert len(set(decoded_files)) == len(decoded_files)


def test_cached_images_changed_file_or_size_returns_new_pixels(directory, cache_directory):
    dataset = inputs.open_dataset(directory)
    original, original_pixels = decode_images(dataset), resize_with_pillow(dataset)
    path = directory / dataset.files[7]
    status = path.stat()
    Image.new("RGB", (5, 5), "red").save(path)
    os.truncate(path, status.st_size)
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))

    changed = decode_images(dataset)
    assert (changed[7] == (255, 0, 0)).all()
    assert changed.compute_fingerprint() != original.compute_fingerprint()
    assert_array_equal(original[:], original_pixels)  # an open entry keeps its pixels
    assert len(list(cache_directory.rglob("*.pixels"))) == 1
    assert_array_equal(decode_images(dataset, 8)[:], resize_with_pillow(dataset, 8))


def test_fingerprint_moved_dataset_changes_only_with_labels(directory, tmp_path):
    dataset = inputs.open_dataset(directory)
    copy = shutil.copytree(directory, tmp_path / "copy")
    rows = "\n".join(["path,label", *map(",".join, dataset.file_classes.items())])
    for text, is_equal_expected in [
        (rows, True),
        (rows.replace("0.png,class 0", "0.png,class 1"), False),
    ]:
        (copy / "labels.csv").write_text(text)
        fingerprint = decode_images(inputs.open_dataset(copy / "labels.csv")).compute_fingerprint()
        assert (fingerprint == decode_images(dataset).compute_fingerprint()) == is_equal_expected


def test_cached_images_high_bit_depth_keeps_brightness_differences(tmp_path):
    rng = np.random.default_rng(0)
    for name, offset in [("dim", 2000), ("bright", 2600)]:
        for path in (f"{name}/{index}.tif" for index in range(5)):
            intensities = rng.integers(offset, offset + 300, (32, 32)).astype(np.uint16)
            intensities[rng.integers(32), rng.integers(32)] = 65535
            Image.fromarray(intensities).save(
                inputs.write_empty_files(tmp_path / "set", [path]) / path
            )
    dataset = inputs.open_dataset(tmp_path / "set")
    dim = decode_images(dataset.select_files(dataset.group_by_class()["dim"]))[:]
    means = decode_images(dataset)[:].mean((1, 2, 3))
    assert means[:5].min() > 200 and means[5:].max() < 55
    assert_array_equal(dim, decode_images(dataset)[5:])  # a subset has the full dataset's range


def test_decode_datasets_unreadable_files_are_listed_on_each_call(directory, decoded_files):
    (directory / "class 0/1.png").write_text("not an image")
    os.truncate(directory / "class 2/3.png", 200)
    (directory / "class 2/gone.png").symlink_to("nowhere")
    for _ in range(2):
        with pytest.raises(UserError, match=r"(?s)3 images.*0/1.png.*2/3.png.*gone.png: No such"):
            decode_images(inputs.open_dataset(directory))
    assert len(decoded_files) == 16 + 2


@pytest.mark.parametrize("selection", [slice(None), 7, np.array([[7, 2], [7, 0]])])
def test_cached_images_corrupt_row_is_decoded_again(
    directory, cache_directory, decoded_files, selection
):
    dataset = inputs.open_dataset(directory)
    fingerprint = decode_images(dataset).compute_fingerprint()
    (path,) = cache_directory.rglob("*.pixels")
    np.memmap(path, np.uint8, "r+", shape=(18, 16, 16, 3))[7, 3, 3, 1] ^= 1
    decoded_files.clear()
    images = decode_images(dataset)
    assert_array_equal(images[:7], resize_with_pillow(dataset)[:7])
    assert (images.compute_fingerprint(), decoded_files) == (fingerprint, [])
    assert_array_equal(images[selection], resize_with_pillow(dataset)[selection])
    assert_array_equal(decode_images(dataset)[:], resize_with_pillow(dataset))
    assert decoded_files == [str(directory / dataset.files[7])]  # once, so the repair is on disk


def test_cached_images_corrupt_row_of_changed_file_raises_user_error(directory, cache_directory):
    images = decode_images(inputs.open_dataset(directory))
    np.memmap(next(cache_directory.rglob("*.pixels")), np.uint8, "r+")[0] ^= 1
    Image.new("RGB", (5, 5)).save(directory / images.dataset.files[0])
    with pytest.raises(UserError, match=r"\.pixels is corrupt"):
        images[0]


@pytest.mark.parametrize("corruption", ["empty", "truncated", "zeros", "other values"])
def test_cached_images_corrupt_index_is_rebuilt(directory, cache_directory, corruption):
    dataset = inputs.open_dataset(directory)
    expected_fingerprint = decode_images(dataset).compute_fingerprint()
    (path,) = cache_directory.rglob("*.npz")
    if corruption == "other values":
        with np.load(path) as index:
            arrays = {**index, "checksums": index["checksums"][::-1]}
        np.savez(path, **arrays)
    else:
        content = path.read_bytes()
        path.write_bytes({"empty": b"", "truncated": content[:100]}.get(corruption, bytes(999)))
    images = decode_images(dataset)
    assert images.compute_fingerprint() == expected_fingerprint
    assert_array_equal(images[:], resize_with_pillow(dataset))


def test_decode_datasets_image_in_other_units_is_rejected(tmp_path):
    gradient = np.arange(1024, dtype=np.float32).reshape(32, 32)
    for file in ("a/0.tif", "a/1.tif", "b/0.tif", "b/1.tif", "b/2.tif"):
        Image.fromarray(gradient).save(inputs.write_empty_files(tmp_path / "set", [file]) / file)
    Image.fromarray(gradient / 1024).save(tmp_path / "set/a/1.tif")
    with pytest.raises(UserError, match=r"set/a/1\.tif: its intensities.*would be blank"):
        decode_images(inputs.open_dataset(tmp_path / "set"))


def test_decode_datasets_insufficient_disk_space_raises_user_error(directory, monkeypatch):
    usage = shutil.disk_usage(directory)._replace(free=1000)
    monkeypatch.setattr(shutil, "disk_usage", lambda path: usage)
    with pytest.raises(UserError, match=r"The cache of set .* needs .* MB"):
        decode_images(inputs.open_dataset(directory))


BUILD_SCRIPT = """
import os, signal, sys, time
from pathlib import Path
from issnet_jax.data import cache_entries, image_cache
from issnet_jax.data.sources.locations import locate_dataset

write_row = cache_entries.CacheEntry.write_row
def write_row_slowly(entry, index, pixels):
    if index == int(sys.argv[2]):
        os.kill(os.getpid(), signal.SIGKILL)
    time.sleep(0.02)
    print(index)
    write_row(entry, index, pixels)
cache_entries.CacheEntry.write_row, image_cache._COMMIT_INTERVAL_SECONDS = write_row_slowly, 0
dataset = locate_dataset(sys.argv[1], "", [Path()]).open_labeled()
image_cache.decode_datasets([image_cache.CachedImages(dataset, 16)])
"""


def start_build(directory, kill_index=-1):
    command = [sys.executable, "-c", BUILD_SCRIPT, str(directory), str(kill_index)]
    return subprocess.Popen(command, stdout=subprocess.PIPE, text=True)


def test_decode_datasets_killed_process_resumes(directory, decoded_files):
    process = start_build(directory, kill_index=11)
    process.communicate()
    assert process.returncode == -9
    dataset = inputs.open_dataset(directory)
    assert_array_equal(decode_images(dataset)[:], resize_with_pillow(dataset))
    assert len(decoded_files) == 7


def test_decode_datasets_concurrent_processes_decode_each_image_once(directory, decoded_files):
    processes = [start_build(directory), start_build(directory)]
    written_indices = [row for process in processes for row in process.communicate()[0].split()]
    assert ([process.returncode for process in processes], len(written_indices)) == ([0, 0], 18)
    dataset = inputs.open_dataset(directory)
    assert_array_equal(decode_images(dataset)[:], resize_with_pillow(dataset))
    assert not decoded_files


def test_cached_images_without_file_locks_returns_correct_pixels(directory, monkeypatch):
    def raise_unsupported(*arguments):
        raise OSError(errno.ENOSYS, "Function not implemented")

    monkeypatch.setattr(fcntl, "flock", raise_unsupported)
    dataset = inputs.open_dataset(directory)
    with ThreadPoolExecutor(4) as pool:
        for images in pool.map(decode_images, [dataset] * 4):
            assert_array_equal(images[:], resize_with_pillow(dataset))


def test_cached_images_read_only_cache_serves_complete_entries(
    directory, cache_directory, monkeypatch
):
    dataset = inputs.open_dataset(directory)
    decode_images(dataset)
    expected_times = list_modification_times(cache_directory)

    def raise_read_only(*arguments, **options):
        raise OSError(errno.EROFS, "Read-only file system")

    # File modes would not bind root.
    monkeypatch.setattr(os, "mkdir", raise_read_only)
    monkeypatch.setattr(os, "access", lambda path, mode: False)
    assert_array_equal(decode_images(dataset)[:], resize_with_pillow(dataset))
    with pytest.raises(UserError, match=r"Cannot write to the cache .* Set ISSNET_CACHE"):
        decode_images(dataset, image_size=8)
    assert list_modification_times(cache_directory) == expected_times
