"""Resolves a dataset specification to a location, and opens the dataset there."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from pathlib import Path

from issnet_jax.base.errors import UserError
from issnet_jax.data.datasets import Dataset
from issnet_jax.data.images.formats import get_extension
from issnet_jax.data.placeholders import (
    fetch_content,
    refresh_listing,
    resolve_path,
    restore_urls,
)
from issnet_jax.data.sources import label_files, tfds
from issnet_jax.data.sources.catalog import CATALOG
from issnet_jax.data.sources.class_directories import read_class_directories
from issnet_jax.data.sources.directories import (
    build_unlabeled_dataset,
    is_system_file,
    list_directory,
)
from issnet_jax.data.sources.downloads import (
    compare_with_catalog,
    find_download,
    list_subdirectories,
    read_download,
    read_recognized_download,
    recognize_download,
)


@dataclasses.dataclass(frozen=True)
class Location:
    """A resolved dataset specification."""

    name: str
    field: str  # the config field or argument that named it
    path: Path | None  # None where it was not found
    hint: str = ""  # the error message if it was not found
    catalog: str | None = None  # None detects the entry from the contents; "" is no entry
    is_optional: bool = False  # a catalog name, which a config may list even if it is missing
    tfds_split: str | None = None  # None unless it is a TFDS dataset; "" is the default split

    @property
    def is_style_domain(self) -> bool:
        """Whether it is a catalog dataset without classes, which is only a style domain."""
        return self.catalog in CATALOG and CATALOG[self.catalog].is_unlabeled

    def open_unlabeled(self) -> Dataset:
        """Returns the dataset without classes, or raises a UserError that names `field`."""
        dataset = self._open_dataset(is_labeled=False)
        return dataclasses.replace(dataset, file_classes=dict.fromkeys(dataset.file_classes, ""))

    def open_labeled(self) -> Dataset:
        """Returns the dataset with its classes, or raises a UserError that names `field`."""
        dataset = self._open_dataset(is_labeled=True)
        if len(dataset.classes) < 2:
            found = f"only {dataset.classes[0]}" if dataset.classes else "no labels"
            raise UserError(
                f"{self.field}: {dataset.location} needs two classes or more, and has {found}."
            )
        return dataset

    def _open_dataset(self, is_labeled: bool) -> Dataset:
        try:
            return self._read_dataset(is_labeled)
        except UserError as error:
            raise UserError(f"{self.field}: {restore_urls(error)}") from error

    def _read_dataset(self, is_labeled: bool) -> Dataset:
        if self.path is None:
            raise UserError(self.hint)
        if self.tfds_split is not None:
            dataset = tfds.read_prepared(self.name, fetch_content(self.path), self.tfds_split)
        elif not self.path.is_dir():
            if get_extension(self.path.name) not in label_files.EXTENSIONS:
                raise UserError(
                    f"{self.path} is neither a directory nor a CSV. Unpack an archive, or save a "
                    "spreadsheet as CSV."
                )
            dataset = label_files.read_label_file(self.name, self.path)
        else:
            listing = list_directory(refresh_listing(self.path, recursive=True))
            if not listing.images:
                other = next(iter(listing.others), "")
                raise UserError(f"{self.path} holds no images{other and f', but has {other}'}.")
            if self.catalog:
                return read_download(self.name, self.catalog, listing, is_labeled)
            if self.catalog is None and (catalog := recognize_download(listing)):
                return read_recognized_download(self.name, catalog, listing, is_labeled)
            dataset = (read_class_directories if is_labeled else build_unlabeled_dataset)(
                self.name, listing
            )
        return compare_with_catalog(self.catalog, dataset) if self.catalog else dataset


def list_search_roots(root: Path, *roles: str) -> list[Path]:
    """Returns `root`, its subdirectory for each of `roles`, and the current directory."""
    return [root, *(root / role for role in roles), Path()]


def locate_datasets(specs: Sequence[str], field: str, roots: Sequence[Path]) -> list[Location]:
    """Returns the locations of `specs`, the value of the config field or argument `field`.

    Relative paths and catalog names are searched for under each of `roots` in order. Raises a
    UserError if two datasets have the same name.
    """
    list_directories = functools.cache(lambda: list_subdirectories(roots))
    locations = [
        location
        for spec in specs
        for location in _resolve_spec(spec, field, roots, list_directories)
    ]
    names = [location.name for location in locations]
    for name in names:
        if names.count(name) > 1:
            raise UserError(f"{field}: two datasets are named {name}. Rename one: NAME=DIRECTORY.")
    return locations


def locate_dataset(spec: str, field: str, roots: Sequence[Path]) -> Location:
    """Returns `locate_datasets([spec], field, roots)`, which must be one location.

    Raises a UserError that names `field` if `spec` matches several datasets under `roots`.
    """
    first, *others = locate_datasets([spec], field, roots)
    if others:
        raise UserError(f"{field} takes one dataset, such as {restore_urls(first.path)}.")
    return first


def _locate_catalog_dataset(
    name: str, field: str, root: Path, directories: Sequence[Path]
) -> Location:
    entry = CATALOG[name]
    hint = (
        f"{name} was not found at {restore_urls(root / name)}. Get {entry.title} from "
        f"{entry.download_hint} and unpack it into that directory, or write {name}=DIRECTORY."
    )
    return Location(name, field, find_download(name, directories), hint, name, is_optional=True)


def _check_exists(path: Path) -> bool:
    """Returns whether `path` exists, after refreshing it if it is a placeholder."""
    return refresh_listing(path).exists()


def _resolve_spec(
    spec: str, field: str, roots: Sequence[Path], list_directories: Callable[[], list[Path]]
) -> list[Location]:
    name, separator, source = spec.partition("=")
    if not separator or "/" in name or any(_check_exists(root / spec) for root in roots):
        name, source = "", spec
    catalog = None if not name else name.lower() if name.lower() in CATALOG else ""

    if source.startswith(tfds.PREFIX):
        request, _, split = source.removeprefix(tfds.PREFIX).partition("@")
        path, hint = tfds.find_prepared(request, roots)
        hint = restore_urls(hint)
        return [
            Location(name or tfds.get_short_name(request), field, path, hint, catalog, False, split)
        ]

    if spec.lower() in CATALOG:
        return [_locate_catalog_dataset(spec.lower(), field, roots[0], list_directories())]

    source_path = resolve_path(source.removesuffix("/*"))
    candidates = list(dict.fromkeys(root / source_path for root in roots))
    path = next((candidate for candidate in candidates if _check_exists(candidate)), None)
    if source.endswith("/*"):
        parent = path or candidates[0]
        children = sorted(
            child for child in parent.glob("*") if child.is_dir() and not is_system_file(child.name)
        )
        if not children:
            raise UserError(
                f"{field}: {restore_urls(parent)} holds no directories. Set data.root or {field}."
            )
        return [Location(child.name, field, child) for child in children]
    default_name = source_path.stem if path and path.is_file() else source_path.resolve().name
    searched = (
        "" if candidates == [source_path] else f" at {' or '.join(map(restore_urls, candidates))}"
    )
    return [
        Location(name or default_name, field, path, f"{source} was not found{searched}.", catalog)
    ]
