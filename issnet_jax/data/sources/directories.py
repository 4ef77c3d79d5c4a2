"""Recursive listings of directories of images."""

import dataclasses
import itertools
import os
from collections.abc import Iterator, Mapping
from pathlib import Path

from issnet_jax.base.errors import UserError
from issnet_jax.data.datasets import Dataset, FileStore, SkippedFile
from issnet_jax.data.images.formats import (
    READABLE_EXTENSIONS,
    UNSUPPORTED_FORMAT_HINTS,
    get_extension,
    is_image,
)
from issnet_jax.data.sources.directory_names import is_tool_directory

NESTED_COPY_REASON = "a second copy, in a nested or repeated directory"
_MAX_SEARCHED_DIRECTORIES = 20
_SYSTEM_FILE_NAMES = {"__macosx", "thumbs.db", "desktop.ini", "@eadir", "$recycle.bin", "icon\r"}


def is_system_file(name: str) -> bool:
    """Returns whether `name` is a hidden file, or metadata of an operating system."""
    return name.startswith(".") or name.lower() in _SYSTEM_FILE_NAMES


@dataclasses.dataclass(frozen=True)
class Listing:
    """The sorted relative paths under `directory`, without system files."""

    directory: Path
    images: list[str]
    others: dict[str, str]  # the reason that each other path is not an image

    def build_dataset(
        self, name: str, file_classes: Mapping[str, str], skip_reasons: Mapping[str, str]
    ) -> Dataset:
        """Returns the dataset `name` with the images and classes of `file_classes`.

        `skip_reasons` gives the reason for each image that `file_classes` lacks.
        """
        store = FileStore(self.directory, self.directory)
        reasons = {**skip_reasons, **self.others}
        return Dataset(
            name,
            store,
            file_classes,
            tuple(SkippedFile(store.get_path(file), reasons[file]) for file in reasons),
        )


def list_directory(directory: Path) -> Listing:
    """Returns the listing of `directory`, or raises a UserError if a part cannot be listed."""
    files = sorted(_walk_directory(str(directory), "", ()))
    extensions = list(map(get_extension, files))
    has_foreign_format = any(extension in UNSUPPORTED_FORMAT_HINTS for extension in extensions)
    exported_stems = {
        _strip_extension(file)
        for file, extension in zip(files, extensions, strict=True)
        if has_foreign_format and extension in READABLE_EXTENSIONS
    }
    images, others = [], {}
    for file, extension in zip(files, extensions, strict=True):
        if extension in UNSUPPORTED_FORMAT_HINTS and _strip_extension(file) in exported_stems:
            others[file] = "an exported image of the same name is read instead"
        elif extension in READABLE_EXTENSIONS or extension in UNSUPPORTED_FORMAT_HINTS:
            images.append(file)
        elif file.endswith("/"):
            is_hidden = os.path.basename(file[:-1]).startswith(".")
            others[file] = "a hidden directory" if is_hidden else "an empty directory"
        else:
            others[file] = "not named as an image"
    return Listing(directory, images, others)


def _strip_extension(file: str) -> str:
    return file.rpartition(".")[0]


def _walk_directory(path: str, prefix: str, ancestors: tuple[str, ...]) -> Iterator[str]:
    """Yields the files under `path`, and its empty and hidden directories with a final slash."""
    real_path = os.path.join(os.path.realpath(path), "")
    if any(ancestor.startswith(real_path) for ancestor in ancestors):  # a symlink to an ancestor
        return
    try:
        all_entries = list(os.scandir(path))
    except OSError as error:
        raise UserError(f"Cannot list {path}: {error.strerror}.") from error
    entries = [entry for entry in all_entries if not is_system_file(entry.name)]
    if dot_directories := _find_dot_directories(all_entries):
        if _contains_classes(entries, len(dot_directories)):
            entries += dot_directories
        else:
            yield from (f"{prefix}{entry.name}/" for entry in dot_directories)
    if prefix and not entries:
        yield prefix
    for entry in entries:
        if _is_directory(entry):
            yield from _walk_directory(
                entry.path, f"{prefix}{entry.name}/", (*ancestors, real_path)
            )
        else:
            yield prefix + entry.name


def _is_directory(entry: os.DirEntry[str]) -> bool:
    try:
        return entry.is_dir()
    except OSError:  # a cycle of symbolic links
        return False


def _count_images(path: str) -> int:
    """Returns the number of images directly in `path`, or 0 if it cannot be listed."""
    try:
        return sum(is_image(name) and not is_system_file(name) for name in os.listdir(path))
    except OSError:
        return 0


def _find_dot_directories(entries: list[os.DirEntry[str]]) -> list[os.DirEntry[str]]:
    """Returns the `entries` whose names start with a dot, that hold images and are no tool's."""
    return [
        entry
        for entry in entries
        if entry.name.startswith(".")
        and not is_tool_directory(entry.name)
        and _is_directory(entry)
        and _contains_images(entry.path)
    ]


def _contains_images(path: str) -> bool:
    """Returns whether the first few directories in or below `path` hold an image."""
    directories = itertools.islice(os.walk(path), _MAX_SEARCHED_DIRECTORIES)
    return any(is_image(name) for _, _, names in directories for name in names)


def _contains_classes(entries: list[os.DirEntry[str]], dot_directory_count: int) -> bool:
    """Returns whether the visible `entries` are class directories, or may have classes beside them.

    Otherwise their parent is a class or a wrapper, in which a dot directory is merely hidden.
    """
    directories = [entry for entry in entries if _is_directory(entry)]
    if sum(is_image(entry.name) for entry in entries) >= len(directories) + dot_directory_count:
        return False
    return not directories or any(_count_images(entry.path) for entry in directories)


def build_unlabeled_dataset(name: str, listing: Listing) -> Dataset:
    """Returns the unlabeled dataset `name` with every image of `listing`, at any depth."""
    return listing.build_dataset(name, dict.fromkeys(listing.images, ""), {})
