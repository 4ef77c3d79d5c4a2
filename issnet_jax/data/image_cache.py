"""Images decoded and resized once, and then read from a memory-mapped file under $ISSNET_CACHE."""

import dataclasses
import time
from collections.abc import Callable, Iterable
from typing import Any, Protocol

import numpy as np

from issnet_jax.base.errors import UserError
from issnet_jax.base.hashing import compute_digest
from issnet_jax.data.cache_entries import CacheEntry, open_cache_entry
from issnet_jax.data.datasets import Dataset, SkippedFile, normalize_unicode
from issnet_jax.data.images.blank_images import DATASET_TOLERANCE
from issnet_jax.data.images.decoding import OpenedImage, render_image, validate_not_blank
from issnet_jax.data.scanning import IntensityScan, scan_images

_COMMIT_INTERVAL_SECONDS = 20


class ArraySource(Protocol):
    """An array, or any object that returns an array for an index or an array of indices."""

    def __len__(self) -> int: ...

    def __getitem__(self, indices: Any, /) -> np.ndarray: ...


@dataclasses.dataclass(frozen=True)
class Selection:
    """The rows of `table` at `indices`, read lazily: a process needs only its own shard."""

    table: Any
    indices: np.ndarray

    def __len__(self) -> int:
        return len(self.indices)

    def __getitem__(self, indices: Any) -> np.ndarray:
        return self.table[self.indices[indices]]


class CachedImages:
    """The images of `dataset` as [n, `image_size`, `image_size`, 3] uint8, in file order.

    They can be indexed after `decode_missing`.
    """

    checksums: np.ndarray  # [n], of each image's pixels

    def __init__(self, dataset: Dataset, image_size: int) -> None:
        self.dataset, self.image_size = dataset, image_size
        self._full_dataset = dataset.parent or dataset
        self._indices = np.flatnonzero(
            [file in dataset.file_classes for file in self._full_dataset.files]
        )

    def __len__(self) -> int:
        return len(self._indices)

    def __getitem__(self, indices: Any) -> np.ndarray:
        return self._pixels.read_rows(self._indices[indices])

    def compute_fingerprint(self) -> str:
        """Returns a digest of the file names, classes and pixels, but not of the location."""
        names = [
            (normalize_unicode(file), self.dataset.file_classes[file])
            for file in self.dataset.files
        ]
        return f"{len(self)} images, {compute_digest(names, self.checksums)}"

    def decode_missing(self) -> list[SkippedFile]:
        """Decodes the images that the cache lacks, and returns the files that cannot be read."""
        with open_cache_entry(self._full_dataset, self.image_size) as entry:
            missing_count = int(entry.is_missing[self._indices].sum())
            if missing_count or not entry.is_scanned:
                entry.validate_capacity(missing_count)
            failures = [] if entry.is_scanned else self._scan_intensity_range(entry)
            self._intensity = entry.intensity
            if not failures:
                failures = self._fill_entry(
                    entry, self._indices[entry.is_missing[self._indices]], self._render_row
                )
            self._pixels = entry.map_pixels(self._decode_row)
            self.checksums = entry.checksums[self._indices]
        return failures

    def _render_row(self, index: int, image: OpenedImage) -> np.ndarray:
        validate_not_blank(
            image, self._full_dataset.files[index], self._intensity, DATASET_TOLERANCE
        )
        return render_image(image, self.image_size, self._intensity)

    def _decode_row(self, index: int) -> np.ndarray:
        with self._full_dataset.store.open(self._full_dataset.files[index]) as image:
            return self._render_row(index, image)

    def _scan_intensity_range(self, entry: CacheEntry) -> list[SkippedFile]:
        """Opens every file of the full dataset, since a subset must share its intensity range.

        Requested images that need no range are decoded in the same pass. Returns the unreadable
        files.
        """
        requested_indices, scan = set(self._indices.tolist()), IntensityScan()

        def process_image(index: int, image: OpenedImage) -> np.ndarray | None:
            if scan.add_image(image) or index not in requested_indices:
                return None
            return render_image(image, self.image_size, None)

        failures = self._fill_entry(entry, np.flatnonzero(entry.is_missing), process_image)
        entry.is_scanned, entry.intensity = not failures, scan.merge_ranges()
        entry.commit_index()
        return failures

    def _fill_entry(
        self,
        entry: CacheEntry,
        indices: np.ndarray,
        process_image: Callable[[int, OpenedImage], np.ndarray | None],
    ) -> list[SkippedFile]:
        """Writes what `process_image` returns for `indices`, and returns the unreadable files."""
        failures, next_commit_time = [], time.monotonic() + _COMMIT_INTERVAL_SECONDS
        for index, result in scan_images(
            self._full_dataset, indices.tolist(), process_image, "decoding"
        ):
            if isinstance(result, SkippedFile):
                failures.append(result)
            elif result is not None:
                entry.write_row(index, result)
            if time.monotonic() > next_commit_time or index == indices[-1]:
                entry.commit_index()
                next_commit_time = time.monotonic() + _COMMIT_INTERVAL_SECONDS
        return failures


def decode_datasets(caches: Iterable[CachedImages]) -> None:
    """Fills all of `caches`, and then raises one UserError that lists any unreadable files."""
    validate_readable([failure for cache in caches for failure in cache.decode_missing()])


def validate_readable(failures: Iterable[tuple[str, str]]) -> None:
    """Raises a UserError that lists the (path, reason) pairs of `failures`, if any."""
    lines = [f"{path}: {reason}" for path, reason in dict.fromkeys(failures)]
    if len(lines) == 1:
        raise UserError(f"Cannot read {lines[0]}. Repair or remove it.")
    if lines:
        raise UserError(
            "\n  ".join([f"Cannot read {len(lines)} images. Repair or remove them:", *lines])
        )
