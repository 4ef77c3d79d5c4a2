"""The on-disk cache of one dataset's decoded images at one image size, filled on demand.

The pixels are a sparse file with one row per image. A row is valid only once the index lists it.
The index is replaced atomically after the pixels are on disk, so a kill loses only the newest rows.
It holds a checksum of each row, a digest of itself, and a description for `issnet cache`.
"""

import contextlib
import json
import logging
import os
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import PIL

from issnet_jax.base.files import (
    TEMPORARY_PREFIX,
    create_cache_directory,
    get_cache_directory,
    is_writable_directory,
    validate_free_space,
    write_atomically,
)
from issnet_jax.base.hashing import compute_digest
from issnet_jax.base.locks import lock_file
from issnet_jax.data.datasets import Dataset
from issnet_jax.data.images.decoding import DECODER_VERSION
from issnet_jax.data.images.intensity import IntensityRange
from issnet_jax.data.verified_pixels import VerifiedPixels

log = logging.getLogger(__name__)

IMAGES_DIRECTORY = "images"  # in the cache. It has a subdirectory per dataset and image size
ENTRY_LOCK = "lock"
_MISSING_CHECKSUM = -1


class EntryDescription(NamedTuple):
    """What an entry holds. The index stores it as JSON, under these field names."""

    dataset: str
    origin: str  # the dataset's resolved path
    image_size: int
    decoder_version: int


def read_entry_description(index_path: Path) -> EntryDescription | None:
    """Returns the description in the index file `index_path`, or None if it has none.

    Raises an OSError if the file cannot be opened.
    """
    # zipfile and NumPy raise many types for a corrupt archive.
    with index_path.open("rb") as file, contextlib.suppress(Exception), np.load(file) as index:
        fields = json.loads(str(index["description"]))
        return EntryDescription(*(fields[name] for name in EntryDescription._fields))
    return None


class CacheEntry:
    """A file of pixel rows, and its index.

    Args:
        pixels_path: The file of pixels.
        descriptor: Its open file descriptor, or None in a read-only cache.
        shape: [row_count, image_size, image_size, 3].
        description: What the entry holds.
    """

    def __init__(
        self,
        pixels_path: Path,
        descriptor: int | None,
        shape: tuple[int, ...],
        description: EntryDescription,
    ) -> None:
        self._pixels_path, self._descriptor, self._shape = pixels_path, descriptor, shape
        self._index_path, self._description = pixels_path.with_suffix(".npz"), description
        self.row_bytes = int(np.prod(shape[1:]))
        self.checksums = np.full(shape[0], _MISSING_CHECKSUM)
        self.is_scanned = False  # whether every file has opened, and `intensity` is known
        self.intensity: IntensityRange | None = None
        if pixels_path.exists() and pixels_path.stat().st_size == shape[0] * self.row_bytes:
            if self._index_path.exists():
                self._load_index()
        elif descriptor is not None:  # new or truncated
            self._index_path.unlink(missing_ok=True)
            os.ftruncate(descriptor, shape[0] * self.row_bytes)

    def validate_capacity(self, row_count: int) -> None:
        """Raises a UserError unless the index and `row_count` more rows can be written."""
        directory = create_cache_directory(self._pixels_path.parent)
        description = f"The cache of {self._description.dataset} ($ISSNET_CACHE)"
        validate_free_space(directory, row_count * self.row_bytes, description)

    def _load_index(self) -> None:
        """Loads the index. A corrupt one leaves the entry empty, so that it is rebuilt."""
        try:
            with self._index_path.open("rb") as file, np.load(file) as index:
                checksums, is_scanned = index["checksums"], bool(index["surveyed"])
                intensities, stored_digest = index["intensity"].tolist(), str(index["digest"])
                has_description = "description" in index
            is_intact = stored_digest == compute_digest(
                self._index_path.stem, checksums, is_scanned, intensities
            )
        except Exception:  # zipfile and NumPy raise many types for a corrupt archive
            is_intact = False
        if not is_intact:
            log.warning(
                f"The cache index {self._index_path} is corrupt. Decoding its images again."
            )
            return
        self.checksums, self.is_scanned = checksums, is_scanned
        self.intensity = IntensityRange.from_bounds(intensities)
        if not has_description and self._descriptor is not None:
            with contextlib.suppress(OSError):  # without one, the entry is usable but gets pruned
                self.commit_index()

    @property
    def is_missing(self) -> np.ndarray:
        """[row_count] booleans, true for each row that has not been written."""
        return self.checksums == _MISSING_CHECKSUM

    def write_row(self, index: int, pixels: np.ndarray) -> None:
        """Writes the uint8 `pixels` as row `index`. It persists only after `commit_index`."""
        assert self._descriptor is not None
        # A write through a memory map would crash on a full disk, instead of raising an error.
        if os.pwrite(self._descriptor, pixels.data, index * self.row_bytes) < self.row_bytes:
            raise OSError(f"The disk that holds {self._pixels_path} is full.")
        self.checksums[index] = zlib.crc32(pixels.data)

    def commit_index(self) -> None:
        """Flushes the written rows to disk, and then replaces the index."""
        assert self._descriptor is not None
        os.fsync(self._descriptor)
        with write_atomically(self._index_path) as temporary_path:
            intensities = list(map(float, self.intensity or ()))
            np.savez(
                temporary_path,
                checksums=self.checksums,
                surveyed=self.is_scanned,
                intensity=intensities,
                description=json.dumps(self._description._asdict()),
                digest=compute_digest(
                    self._index_path.stem, self.checksums, self.is_scanned, intensities
                ),
            )

    def map_pixels(self, decode_row: Callable[[int], np.ndarray]) -> VerifiedPixels:
        """Returns the rows written so far. `decode_row` replaces one that is corrupt."""
        return VerifiedPixels(self._pixels_path, self._shape, self.checksums, decode_row)


@contextlib.contextmanager
def open_cache_entry(dataset: Dataset, image_size: int) -> Iterator[CacheEntry]:
    """Yields the locked entry for the current files of `dataset` at `image_size`.

    It replaces the dataset's previous entry, which a run that has it memory-mapped can still read.
    In a read-only cache, an entry is usable as long as no row has to be added.
    """
    origin = str(dataset.origin.resolve())
    description = EntryDescription(dataset.name, origin, image_size, DECODER_VERSION)
    name = compute_digest(origin, dataset.name, image_size)
    directory = get_cache_directory() / IMAGES_DIRECTORY / name
    shape = (len(dataset.files), image_size, image_size, 3)
    if not is_writable_directory(directory):
        yield CacheEntry(directory / f"{_compute_key(dataset)}.pixels", None, shape, description)
        return

    def report_wait() -> None:
        log.info(f"Waiting for another run that is decoding {dataset.name}.")

    # Without locks, concurrent runs write the same bytes, and each index lists only complete rows.
    with lock_file(directory / ENTRY_LOCK, report_wait) as is_locked:
        key = _compute_key(dataset)
        for path in directory.iterdir():
            may_be_in_use = not is_locked and path.name.startswith(TEMPORARY_PREFIX)
            if path.stem not in (key, ENTRY_LOCK) and not may_be_in_use:
                path.unlink(missing_ok=True)
        pixels_path = directory / f"{key}.pixels"
        with os.fdopen(os.open(pixels_path, os.O_RDWR | os.O_CREAT, 0o666), "r+b") as file:
            yield CacheEntry(pixels_path, file.fileno(), shape, description)


def _compute_key(dataset: Dataset) -> str:
    file_signatures = dataset.store.read_signatures(dataset.files)
    return compute_digest(DECODER_VERSION, PIL.__version__, dataset.files, file_signatures)
