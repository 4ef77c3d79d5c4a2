"""Finds, recognizes and reads downloads of the catalog's datasets."""

import dataclasses
import re
from collections.abc import Sequence
from pathlib import Path

from issnet_jax.base.csv_files import normalize_column_name
from issnet_jax.base.errors import TransientError, UserError
from issnet_jax.data.datasets import Dataset
from issnet_jax.data.placeholders import refresh_listing
from issnet_jax.data.sources.catalog import CATALOG, CatalogEntry
from issnet_jax.data.sources.class_directories import read_class_directories
from issnet_jax.data.sources.directories import NESTED_COPY_REASON, Listing, build_unlabeled_dataset
from issnet_jax.data.sources.layouts import LabeledImage

_MAX_SAMPLED_PATHS = 2000


def list_subdirectories(roots: Sequence[Path]) -> list[Path]:
    """Returns the sorted subdirectories of each of `roots`, with one request per bucket root."""
    return [
        path for root in roots for path in sorted(refresh_listing(root).glob("*")) if path.is_dir()
    ]


def find_download(catalog: str, directories: Sequence[Path]) -> Path | None:
    """Returns the first of `directories` with the name `catalog`, or else an alias of it."""
    for name in (catalog, *CATALOG[catalog].directory_names):
        for directory in directories:
            if normalize_column_name(directory.name) == name:
                return directory
    return None


def recognize_download(listing: Listing) -> str:
    """Returns the name of the one catalog entry that `listing` is a download of, or ""."""
    stride = len(listing.images) // _MAX_SAMPLED_PATHS + 1
    images = listing.images[::stride]
    paths = [*images, *list(listing.others)[:_MAX_SAMPLED_PATHS]]
    text = "\n".join(f"/{listing.directory.name}/{path}" for path in paths)
    names = [
        name
        for name, entry in CATALOG.items()
        if entry.signature
        and len(re.findall(entry.signature, text)) > entry.min_signature_fraction * len(images)
    ]
    return names[0] if len(names) == 1 else ""


def read_recognized_download(
    name: str, catalog: str, listing: Listing, is_labeled: bool
) -> Dataset:
    """Reads a download whose entry `recognize_download` chose, and the user did not.

    The user's own class directories take precedence over the entry's rules. `name`, `catalog`,
    `listing` and `is_labeled` are as for `read_download`.
    """
    try:
        directory_dataset = read_class_directories(name, listing) if is_labeled else None
    except TransientError:
        raise
    except UserError:
        directory_dataset = None
    if directory_dataset is None or _has_download_directories(CATALOG[catalog], directory_dataset):
        return read_download(name, catalog, listing, is_labeled)
    try:
        download = read_download(name, catalog, listing, is_labeled)
    except TransientError:
        raise
    except UserError:
        return directory_dataset
    labels_agree = all(
        directory_dataset.file_classes.get(file, label).casefold() == label.casefold()
        for file, label in download.file_classes.items()
    )
    is_complete = set(download.classes) == CATALOG[catalog].classes  # the benchmark's own subset
    keeps_classes = is_complete or len(download.classes) >= len(directory_dataset.classes)
    return download if labels_agree and keeps_classes else directory_dataset


def _has_download_directories(entry: CatalogEntry, directory_dataset: Dataset) -> bool:
    """Returns whether a class of `directory_dataset` is a directory of `entry`'s download."""
    pattern = re.compile("|".join(filter(None, (entry.signature, entry.excluded_pattern))))
    return any(
        normalize_column_name(directory) in entry.directory_names
        or pattern.search(f"/{directory}/")
        or re.fullmatch(entry.wrapper_pattern, directory, re.IGNORECASE)
        for directory in directory_dataset.classes
    )


def read_download(name: str, catalog: str, listing: Listing, is_labeled: bool) -> Dataset:
    """Returns the dataset `name`, read from `listing` by the rules of the entry `catalog`.

    It has classes if `is_labeled`. A download in none of the entry's layouts is read as an ordinary
    directory, without the entry's excluded paths.
    """
    entry = CATALOG[catalog]
    excluded_pattern = re.compile(entry.excluded_pattern or "(?!)", re.IGNORECASE)
    excluded = {
        file: "a mask, an annotated frame or a variant of another image"
        for file in listing.images
        if excluded_pattern.search(f"/{listing.directory.name}/{file}")
    }
    images = [file for file in listing.images if file not in excluded]
    listing = Listing(listing.directory, images, excluded | listing.others)
    labeled_images = next(filter(None, (list(layout(listing)) for layout in entry.layouts)), [])
    if entry.requires_classes and entry.classes.isdisjoint(x.label for x in labeled_images):
        raise UserError(
            f"{listing.directory} has none of the classes of {entry.title}, such as "
            f"{min(entry.classes)}. Get them from {entry.download_hint}, or name another dataset."
        )
    if labeled_images:
        dataset = _build_layout_dataset(name, entry, listing, labeled_images, is_labeled)
    elif entry.required_files or not images:
        raise UserError(
            f"{listing.directory} lacks {entry.title}'s {entry.required_files or 'images'}"
            f"{', or the images that it names' if entry.required_files else ''}. Get it from "
            f"{entry.download_hint}, and specify the directory that holds all of its files."
        )
    else:
        dataset = (read_class_directories if is_labeled else build_unlabeled_dataset)(name, listing)
    return compare_with_catalog(catalog, dataset)


def compare_with_catalog(catalog: str, dataset: Dataset) -> Dataset:
    """Returns `dataset` marked as the entry `catalog`, with a note for each difference from it."""
    notes = _describe_differences(CATALOG[catalog], dataset)
    return dataclasses.replace(dataset, catalog=catalog, notes=notes)


def get_published_name(dataset: Dataset) -> str:
    """Returns the catalog name of `dataset` if its counts are as published, and otherwise ""."""
    is_as_published = dataset.catalog and not _describe_differences(
        CATALOG[dataset.catalog], dataset
    )
    return dataset.catalog if is_as_published else ""


def _build_layout_dataset(
    name: str,
    entry: CatalogEntry,
    listing: Listing,
    labeled_images: list[LabeledImage],
    is_labeled: bool,
) -> Dataset:
    labeled_images = [
        image for image in labeled_images if image.label in entry.classes
    ] or labeled_images
    labeled_images.sort(key=lambda image: image.file.count("/"))  # of two copies, the outer is kept
    unique_images = {image.image_id: image for image in reversed(labeled_images)}
    file_classes = {
        image.file: image.label if is_labeled else "" for image in unique_images.values()
    }
    reasons = dict.fromkeys(listing.images, f"not in the benchmark's part of {entry.title}")
    reasons |= {image.file: NESTED_COPY_REASON for image in labeled_images}
    return listing.build_dataset(
        name,
        file_classes,
        {file: reason for file, reason in reasons.items() if file not in file_classes},
    )


def _describe_differences(entry: CatalogEntry, dataset: Dataset) -> tuple[str, ...]:
    notes = []
    if entry.images and len(dataset.files) not in entry.images:
        published = " or ".join(f"{count:,}" for count in entry.images)
        notes.append(
            f"{entry.title} has {published} images as published, not {len(dataset.files):,}."
        )
    if entry.n_classes and len(dataset.classes) not in (0, entry.n_classes):
        notes.append(
            f"{entry.title} has {entry.n_classes} classes as published, not {len(dataset.classes)}."
        )
    if entry.classes and dataset.classes and entry.classes.isdisjoint(dataset.classes):
        notes.append(f"None of these classes is one of {entry.title}'s base classes.")
    return tuple(notes)
