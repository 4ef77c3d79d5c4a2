"""A dataset: named images in a fixed order, their classes, and the store that holds them."""

import collections
import contextlib
import dataclasses
import functools
import io
import os
import unicodedata
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple, Protocol

import numpy as np

from issnet_jax.base import gcs
from issnet_jax.data.images.decoding import OpenedImage, open_image
from issnet_jax.data.placeholders import find_key, restore_urls


def normalize_unicode(text: str) -> str:
    """Returns `text` in NFC. macOS stores accented letters decomposed, other systems composed."""
    return unicodedata.normalize("NFC", text)


class SkippedFile(NamedTuple):
    path: str
    reason: str


class ImageStore(Protocol):
    """The storage of a dataset's images."""

    @property
    def origin(self) -> Path:
        """The directory or file that identifies the dataset."""

    @property
    def thread_count(self) -> int:
        """The number of files to read concurrently; 0 means one per core."""

    def get_path(self, file: str) -> str:
        """Returns the path or URL of `file`, for messages."""

    def open(self, file: str) -> contextlib.AbstractContextManager[OpenedImage]:
        """Returns a context manager that yields the opened image `file`."""

    def read_signatures(self, files: Sequence[str]) -> np.ndarray:
        """Returns an integer array that changes whenever one of `files` does."""


@dataclasses.dataclass(frozen=True)
class FileStore:
    """Local files, or placeholders for objects in a bucket, relative to `directory`."""

    directory: Path
    origin: Path

    @functools.cached_property
    def _directory_key(self) -> str | None:
        return find_key(self.directory)

    @property
    def thread_count(self) -> int:
        return gcs.TRANSFER_THREADS if self._directory_key else 0

    def get_local_path(self, file: str) -> str:
        """Returns the local path of `file`, or of its placeholder."""
        return os.path.join(self.directory, file)

    def _find_key(self, file: str) -> str | None:
        is_remote = self._directory_key and not os.path.isabs(file)
        return os.path.normpath(f"{self._directory_key}/{file}") if is_remote else None

    def get_path(self, file: str) -> str:
        """Returns the path or URL of `file`, for messages."""
        return gcs.SCHEME + key if (key := self._find_key(file)) else self.get_local_path(file)

    def open(self, file: str) -> contextlib.AbstractContextManager[OpenedImage]:
        """Returns a context manager that yields the opened image `file`."""
        key = self._find_key(file)
        if key and os.path.isfile(self.get_local_path(file)):
            return open_image(self.get_path(file), io.BytesIO(gcs.read_object(key)))
        return open_image(self.get_path(file))

    def read_signatures(self, files: Sequence[str]) -> np.ndarray:
        """Returns `read_file_signature` of each of `files`, as [file_count, 3]."""
        paths = map(self.get_local_path, files)
        return np.fromiter(map(read_file_signature, paths), (np.int64, 3), len(files))


def read_file_signature(path: str) -> tuple[int, int, int]:
    """Returns the size in bytes, mtime and ctime in ns of `path`, or zeros if `stat` fails."""
    try:
        status = os.stat(path)
    except OSError:  # opening the file reports the error
        return 0, 0, 0
    # Copies and archives restore the mtime, but not the ctime.
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns


@dataclasses.dataclass(frozen=True)
class Dataset:
    name: str
    store: ImageStore
    file_classes: Mapping[str, str]  # by file; "" in an unlabeled dataset
    skipped: tuple[SkippedFile, ...] = ()  # the files that were found and are not used
    notes: tuple[str, ...] = ()  # messages for the user
    catalog: str = ""  # the name of the catalog entry whose rules it follows
    parent: "Dataset | None" = None  # the full dataset, if this is a subset
    unchecked_files: frozenset[str] = frozenset()  # whose labels are unchecked predictions

    @property
    def origin(self) -> Path:
        return self.store.origin

    @property
    def location(self) -> str:
        """The path or URL of `origin`, for messages."""
        return restore_urls(self.origin)

    @functools.cached_property
    def files(self) -> tuple[str, ...]:
        """The file names, in an order that is independent of the file system."""
        return tuple(sorted(self.file_classes, key=normalize_unicode))

    @functools.cached_property
    def classes(self) -> list[str]:
        return sorted(set(self.file_classes.values()) - {""})

    @property
    def labels(self) -> np.ndarray:
        """[file_count] indices into `classes`."""
        class_indices = {name: index for index, name in enumerate(self.classes)}
        return np.array([class_indices[self.file_classes[file]] for file in self.files], np.int32)

    def group_by_class(self) -> dict[str, list[str]]:
        """Returns the files of each class, sorted by class name."""
        groups: dict[str, list[str]] = {}
        for file in self.files:
            groups.setdefault(self.file_classes[file], []).append(file)
        return dict(sorted(groups.items()))

    def select_files(self, files: Iterable[str]) -> "Dataset":
        """Returns the subset that has only `files`."""
        file_classes = {file: self.file_classes[file] for file in files}
        return dataclasses.replace(self, file_classes=file_classes, parent=self.parent or self)

    def limit_per_class(self, max_count: int) -> "Dataset":
        """Returns the subset that has the first `max_count` files of each class."""
        return self.select_files(
            file for files in self.group_by_class().values() for file in files[:max_count]
        )

    def describe(self) -> list[str]:
        """Returns a line of counts, then one line per note and per reason for skipping files."""
        classes = f" of {len(self.classes):,} classes" if self.classes else ""
        counts = f"{self.name}: {len(self.files):,} images{classes} in {self.location}"
        return [counts, *self.notes, *describe_skipped(self.skipped)]


def describe_skipped(skipped: Sequence[SkippedFile]) -> Iterator[str]:
    """Yields one line per reason in `skipped`, with its first path and the number of others."""
    examples = {reason: path for path, reason in reversed(skipped)}
    for reason, count in collections.Counter(reason for _, reason in skipped).items():
        suffix = f" and {count - 1:,} more" if count > 1 else ""
        yield f"Skipped {examples[reason]}{suffix}: {reason}."
