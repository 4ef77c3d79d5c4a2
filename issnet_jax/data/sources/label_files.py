"""Reads a dataset from a CSV file with the columns path and label."""

import contextlib
import os
import posixpath
import unicodedata
from pathlib import Path

from issnet_jax.base.csv_files import escape_name, read_columns
from issnet_jax.base.errors import UserError
from issnet_jax.data.datasets import Dataset, FileStore, SkippedFile, normalize_unicode
from issnet_jax.data.images.formats import is_image
from issnet_jax.data.placeholders import fetch_content, refresh_listing
from issnet_jax.data.sources.directory_names import is_unlabeled_name
from issnet_jax.data.sources.label_checks import find_numeric_label_problem
from issnet_jax.data.sources.review import Review, find_unchecked_lines

EXTENSIONS = ("csv", "tsv", "txt")
_PATH_COLUMNS = (
    "path",
    "file path",
    "image path",
    "file name",
    "file",
    "image",
    "image name",
    "image id",
)
_LABEL_COLUMNS = ("label", "class name", "class", "category", "labels")


def read_label_file(name: str, path: Path) -> Dataset:
    """Returns the dataset `name` from the CSV file `path`.

    Its paths are absolute, or relative to its directory. Raises a UserError if its labels conflict
    or are not classes, or if none of its files exists.
    """
    store, finder = FileStore(path.parent, path), _FileFinder(path.parent)
    file_classes: dict[str, str] = {}
    first_lines: dict[str, int] = {}
    spellings: dict[str, tuple[str, int]] = {}
    skipped, has_existing_file = [], False
    reviews: dict[int, tuple[str, Review]] = {}
    files_by_line = {}
    rows = read_columns(fetch_content(path), _PATH_COLUMNS, _LABEL_COLUMNS, optional=Review._fields)
    names = {cells[1] for _, cells in rows}
    unlabeled_names = {label for label in names if is_unlabeled_name(label, names)}
    for line, (listed_path, label, *review) in rows:
        label = "" if label in unlabeled_names else label
        listed_path = posixpath.normpath(listed_path.replace("\\", "/"))
        label = normalize_unicode(label)
        if listed_path == "." or not label:
            location = f"{path}, line {line}" if listed_path == "." else store.get_path(listed_path)
            skipped.append(SkippedFile(location, f"its row has no {'path' if label else 'label'}"))
            continue
        found_file = finder.find_file(listed_path)
        has_existing_file |= found_file is not None
        file = found_file or listed_path  # decoding reports a missing file as unreadable

        spelling, first_line = spellings.setdefault(_normalize_label(label), (label, line))
        if spelling != label:
            raise UserError(
                f"{path}: the labels {spelling!r} (line {first_line}) and {label!r} (line {line}) "
                "differ only in case, character width or a trailing period. Use one spelling, or "
                "rename one."
            )
        first_line = first_lines.setdefault(file, line)
        files_by_line[line], reviews[line] = file, (label, Review(*map(normalize_unicode, review)))
        if file_classes.setdefault(file, label) != label:
            raise UserError(
                f"{path}: {file} is {file_classes[file]!r} on line {first_line}, "
                f"{label!r} on line {line}."
            )
    if not file_classes:
        raise UserError(f"{path} has no row with both a path and a label.")
    if not has_existing_file:
        raise UserError(
            f"None of the files in {path} exists, such as "
            f"{store.get_path(next(iter(file_classes)))}. "
            "Paths must be absolute, or relative to the CSV's directory."
        )
    _validate_numeric_labels(path, list(file_classes.values()))
    unchecked_lines = find_unchecked_lines(path, reviews)
    checked = {file for line, file in files_by_line.items() if line not in unchecked_lines}
    unchecked = frozenset(file_classes.keys() - checked)
    note = f"{len(unchecked):,} labels are predictions that were neither changed nor confirmed."
    notes = (note,) if unchecked else ()
    return Dataset(name, store, file_classes, tuple(skipped), notes, unchecked_files=unchecked)


def _validate_numeric_labels(path: Path, labels: list[str]) -> None:
    classes, numbers = sorted(set(labels)), []
    for label in classes:
        with contextlib.suppress(ValueError):
            numbers.append(float(label.replace(",", ".")))
    if error_message := find_numeric_label_problem(numbers, len(classes), len(labels)):
        raise UserError(f"{path}: {error_message}")


def _normalize_label(label: str) -> str:
    """Removes case, character width and trailing periods. Other marks matter, as in A+ and A-."""
    return unicodedata.normalize("NFKC", label).casefold().rstrip(".\0")


class _FileFinder:
    """Finds files under `directory`, ignoring case as Windows and macOS do, and extensions."""

    def __init__(self, directory: Path) -> None:
        self._directory = directory
        self._listings: dict[str, dict[str, list[str]]] = {}

    def find_file(self, listed_path: str) -> str | None:
        """Returns the actual spelling of `listed_path`, or None if there is no such file."""
        parent, name = posixpath.split(listed_path)
        if name in ("", ".."):
            return listed_path
        found_parent = self.find_file(parent)
        if found_parent is None:
            return None
        candidates = self._list_directory(found_parent).get(normalize_unicode(name).casefold(), [])
        if name not in candidates and len(candidates) > 1:
            raise UserError(
                f"{self._directory / listed_path} is ambiguous: it matches "
                f"{' and '.join(sorted(candidates))}."
            )
        if name in candidates or (
            not candidates and (self._directory / found_parent / name).exists()
        ):
            return posixpath.join(found_parent, name)
        return posixpath.join(found_parent, candidates[0]) if candidates else None

    def _list_directory(self, relative_directory: str) -> dict[str, list[str]]:
        """Returns the names in `relative_directory`, by each normalized spelling."""
        if relative_directory not in self._listings:
            listing = self._listings[relative_directory] = {}
            directory = refresh_listing(self._directory / relative_directory)
            for _, subdirectories, files in os.walk(directory):  # ignores listing errors
                for name in subdirectories + files:
                    key = normalize_unicode(name).casefold()
                    listing.setdefault(key, []).append(name)
                    if (escaped := escape_name(name)) != name:  # as predictions.csv spells it
                        listing.setdefault(normalize_unicode(escaped).casefold(), []).append(name)
                    if is_image(name):
                        listing.setdefault(key.rpartition(".")[0], []).append(name)
                break
        return self._listings[relative_directory]
