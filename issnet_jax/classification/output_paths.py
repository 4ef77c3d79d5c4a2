"""Checks that the outputs of `issnet classify` collide with no input and with no other output."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from issnet_jax.base.errors import UserError
from issnet_jax.base.outputs import validate_replaceable
from issnet_jax.classification.sorted_copies import list_managed_copies
from issnet_jax.data.datasets import Dataset
from issnet_jax.data.images.formats import READABLE_EXTENSIONS, get_extension
from issnet_jax.data.sources.directories import is_system_file
from issnet_jax.storage.saved_classifier import (
    CLASSIFIER_FILE,
    has_issnet_header,
    is_saved_classifier,
    validate_save_target,
)


class OutputPaths(NamedTuple):
    """The values of the output flags with these names."""

    out: Path
    sheet: Path | None
    sort_into: Path | None
    save: Path | None


def is_saved_support(support: Path) -> bool:
    """Returns whether `support`, the SUPPORT argument, is a saved classifier and not a dataset.

    Raises:
        UserError: The directory `support` holds both a classifier and class directories.
    """
    if not is_saved_classifier(support):
        return False
    if not support.is_dir() or _count_image_directories(support) < 2:
        return True
    if not has_issnet_header(support):
        return False
    raise UserError(
        f"SUPPORT is ambiguous: {support} holds both class directories and a saved classifier. "
        f"Name {support / CLASSIFIER_FILE} to use the classifier, or move it to use the images."
    )


def prepare_outputs(outputs: OutputPaths, support: Path, images: Sequence[Path]) -> None:
    """Validates `outputs`, and creates the parent directories of the output files.

    Call it before any slow step. `support` and `images` are the command's inputs.

    Raises:
        UserError: An output would replace an edited file, or collide with an input or an output.
    """
    out, sheet, sort_into, save = outputs
    if out.resolve() == support.resolve():
        raise UserError(f"Invalid --out={out}: it is SUPPORT. Name another file.")
    if sheet and sheet.resolve() == out.resolve():
        raise UserError(f"--out and --sheet are the same file, {out}. Name two files.")
    for path in filter(None, (out, sheet)):
        validate_replaceable(path)
        path.parent.mkdir(parents=True, exist_ok=True)
    for flag, directory in (("--save", save), ("--sort-into", sort_into)):
        if directory and directory.exists() and not directory.is_dir():
            raise UserError(f"Invalid {flag}={directory}: it is a file. Name a directory.")
    _validate_directories(support, images, save, sort_into)
    for flag, output_path in (("--out", out), ("--sheet", sheet), ("--save", save)):
        if sort_into and output_path and output_path.resolve().is_relative_to(sort_into.resolve()):
            raise UserError(
                f"Invalid {flag}={output_path}: it is inside --sort-into={sort_into}, which holds "
                "only copies. Name another path."
            )


def _validate_directories(
    support: Path, images: Sequence[Path], save: Path | None, sort_into: Path | None
) -> None:
    """Raises a UserError if `save` or `sort_into` would replace, shadow or extend an input."""
    is_dataset_directory = support.is_dir() and not is_saved_support(support)
    if save:
        validate_save_target(save)
        save_directory = save.parent if save.name == CLASSIFIER_FILE else save
        if is_dataset_directory and _resolve_path(save_directory) == _resolve_path(support):
            raise UserError(
                f"Invalid --save={save}: the classifier would shadow the class directories of "
                "SUPPORT. Name another directory."
            )
    if sort_into:
        for path in (support, *images):
            _validate_outside(path, sort_into)
        if is_dataset_directory and _resolve_path(sort_into).is_relative_to(_resolve_path(support)):
            raise UserError(
                f"Invalid --sort-into={sort_into}: it is inside SUPPORT, so the next run would "
                "read the copies as examples. Name another directory."
            )
        list_managed_copies(sort_into)


def validate_support_images(support: Dataset, sort_into: Path | None) -> None:
    """Raises a UserError if a CSV row or a symbolic link in `support` leads into `sort_into`."""
    if sort_into and sort_into.exists():
        for file in support.files:
            _validate_outside(Path(support.store.get_path(file)), sort_into)


def _validate_outside(path: Path, sort_into: Path) -> None:
    if _resolve_path(path).is_relative_to(_resolve_path(sort_into)):
        raise UserError(
            f"Invalid --sort-into={sort_into}: its contents are replaced, and they include the "
            f"input {path}. Name another directory."
        )


def _resolve_path(path: Path) -> Path:
    return Path(os.path.realpath(path.expanduser()))


def _count_image_directories(directory: Path) -> int:
    """Counts the subdirectories of `directory` that directly hold an image."""
    return sum(
        any(get_extension(file.name) in READABLE_EXTENSIONS for file in child.glob("[!.]*"))
        for child in directory.iterdir()
        if not is_system_file(child.name) and os.path.isdir(child)
    )
