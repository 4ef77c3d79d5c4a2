"""Reads all of a dataset, to find its unreadable files, its intensity range and its copies."""

import collections
import dataclasses
from typing import NamedTuple

import numpy as np

from issnet_jax.base.errors import UserError, is_transient
from issnet_jax.data.copies import Signature, compute_signature, find_copies
from issnet_jax.data.datasets import Dataset, SkippedFile
from issnet_jax.data.images.decoding import OpenedImage
from issnet_jax.data.images.intensity import IntensityRange
from issnet_jax.data.scanning import IntensityScan, scan_images
from issnet_jax.data.sources.locations import Location


class Inspection(NamedTuple):
    """What reading a dataset's images has found."""

    dataset: Dataset  # without the unreadable files, and with notes on the copies
    unreadable_files: list[SkippedFile]
    intensity: IntensityRange | None
    copy_groups: list[list[str]]  # the paths in each group of exact or near copies


def inspect_dataset(location: Location, *, read_images: bool = True) -> Inspection:
    """Inspects the dataset at `location`. Without `read_images`, it only lists the files."""
    dataset = _open_dataset(location)
    scan, unreadable_files, signatures = IntensityScan(), {}, []

    def process_image(index: int, image: OpenedImage) -> Signature:
        return compute_signature(image, scan.add_image(image))

    files = dataset.files
    indices = list(range(len(files))) if read_images else []
    for index, result in scan_images(dataset, indices, process_image, "reading"):
        if isinstance(result, SkippedFile):
            unreadable_files[files[index]] = result
        else:
            signatures.append(result)
    dataset = dataset.select_files(file for file in files if file not in unreadable_files)
    dataset, copy_groups = _group_copies(dataset, signatures) if signatures else (dataset, [])
    return Inspection(dataset, list(unreadable_files.values()), scan.merge_ranges(), copy_groups)


def _open_dataset(location: Location) -> Dataset:
    """Opens `location` with its classes if it has any, and otherwise as a style domain."""
    if location.is_style_domain:
        return location.open_unlabeled()
    try:
        return location.open_labeled()
    except UserError as error:
        if is_transient(error):
            raise
        dataset = location.open_unlabeled()
        reason = str(error).removeprefix(f"{location.field}: ")
        note = f"It is usable only as a style domain: {reason}"
        return dataclasses.replace(dataset, notes=(*dataset.notes, note))


def _group_copies(dataset: Dataset, signatures: list[Signature]) -> tuple[Dataset, list[list[str]]]:
    """Returns `dataset` with notes on its copies, and the paths of each group of copies."""
    paths = [dataset.store.get_path(file) for file in dataset.files]
    labels = [dataset.file_classes[file] for file in dataset.files]
    copies, groups = find_copies(signatures, np.array(labels)), collections.defaultdict(list)
    for group, path in zip(copies.groups, paths, strict=True):
        groups[group].append(path)
    dataset = dataclasses.replace(dataset, notes=(*dataset.notes, *copies.describe(paths, labels)))
    return dataset, [group for group in groups.values() if len(group) > 1]
