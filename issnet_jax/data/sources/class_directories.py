"""Reading a directory's subdirectories as classes, and rejecting those that are not classes."""

import collections
import posixpath
from collections.abc import Sequence
from pathlib import Path

from issnet_jax.base.errors import UserError
from issnet_jax.data.datasets import Dataset, normalize_unicode
from issnet_jax.data.images.formats import get_extension
from issnet_jax.data.sources.directories import NESTED_COPY_REASON, Listing
from issnet_jax.data.sources.directory_names import (
    SplitName,
    is_unambiguous_split_name,
    is_unlabeled_name,
    parse_split_name,
)
from issnet_jax.data.sources.masks import find_masks

_MASK_REASON = "a segmentation mask"
_UNLABELED_REASON = "in a directory of unlabeled images"
_LABEL_FILE_EXTENSIONS = ("csv", "tsv", "json", "jsonl", "xlsx", "xml", "txt")
# Among more classes than this, train and test are ordinary words.
_MAX_DIRECTORIES_BESIDE_SPLITS = 10

# For each top-level directory, its subdirectories that hold images; "" stands for itself.
Tree = dict[str, set[str]]


def read_class_directories(name: str, listing: Listing) -> Dataset:
    """Returns the dataset `name` with one class per directory of `listing`, below any wrappers.

    Masks, nested copies and directories of unlabeled images are skipped. Raises a UserError if the
    directories are splits or datasets, or if there are fewer than two.
    """
    reasons = dict.fromkeys(sorted(find_masks(listing.directory, listing.images)), _MASK_REASON)
    while True:
        files = [file for file in listing.images if file not in reasons]
        wrapper = _find_wrapper(files)
        images = [file[len(wrapper) :] for file in files]
        skipped = _find_nested_copies(images)
        tree = _build_tree([file for file in images if file not in skipped])
        unlabeled = _find_unlabeled_directories(tree)
        if not unlabeled:
            break
        # Without them, what remains may be another wrapper, as in labeled/CLASS/.
        reasons |= {
            wrapper + file: _UNLABELED_REASON
            for file in images
            if file.partition("/")[0] in unlabeled
        }
    skipped |= {file: "in no class directory" for file in images if "/" not in file}
    file_classes = {
        wrapper + file: normalize_unicode(file.partition("/")[0])
        for file in images
        if file not in skipped
    }
    try:
        _validate_not_splits(tree, listing.directory / wrapper)
        _validate_classes(tree, listing.directory, wrapper)
    except UserError as error:
        raise UserError(f"{error}{_format_hints(listing, reasons)}") from None
    reasons |= {wrapper + file: reason for file, reason in skipped.items()}
    return listing.build_dataset(name, file_classes, reasons)


def _find_wrapper(files: Sequence[str]) -> str:
    """Returns the directory that holds all of the sorted `files`, with a final slash, or ""."""
    ends = [posixpath.dirname(file) for file in (*files[:1], *files[-1:])]
    return posixpath.join(posixpath.commonpath(ends or [""]), "")


def _find_nested_copies(images: Sequence[str]) -> dict[str, str]:
    """Finds TOP/CLASS/NAME where CLASS/NAME is there too, as unpacking twice leaves it."""
    image_set = set(images)
    return {
        file: NESTED_COPY_REASON
        for file in images
        if file.count("/") > 1 and file.partition("/")[2] in image_set
    }


def _build_tree(images: Sequence[str]) -> Tree:
    tree: Tree = collections.defaultdict(set)
    for parent in {file.rpartition("/")[0] for file in images} - {""}:
        top_name, _, rest = parent.partition("/")
        tree[top_name].add(rest.partition("/")[0])
    return dict(sorted(tree.items()))


def _find_unlabeled_directories(tree: Tree) -> set[str]:
    class_names = [top_name for top_name, children in tree.items() if "" in children]
    return {top_name for top_name in tree if is_unlabeled_name(top_name, class_names)}


def _find_splits(tree: Tree) -> list[str]:
    """Returns the directories of `tree` that are splits.

    Most names are not enough alone: train may stand beside bus, valid beside invalid, and test
    beside control. It takes two kinds of split with one qualifier, or classes inside the split.
    """
    names = {top_name: parsed for top_name in tree if (parsed := parse_split_name(top_name))}
    kinds = collections.defaultdict(set)
    for kind, qualifier in names.values():
        kinds[qualifier].add(kind)
    if len(tree) - len(names) > _MAX_DIRECTORIES_BESIDE_SPLITS:
        kinds.clear()

    def is_split(top_name: str, parsed: SplitName) -> bool:
        children = tree[top_name] - {top_name}
        return (
            len(kinds[parsed.qualifier]) > 1
            or (parsed == ("train", ()) and "" not in children and len(children) > 1)
            or (not parsed.qualifier and not children.isdisjoint(tree))
            or is_unambiguous_split_name(top_name, tree.keys() - {top_name})
        )

    return [top_name for top_name, parsed in names.items() if is_split(top_name, parsed)]


def _validate_not_splits(tree: Tree, directory: Path) -> None:
    splits = sorted(_find_splits(tree))
    if not splits:
        return
    message = f"{directory} holds dataset splits, which are not classes: {', '.join(splits)}."
    if nested := [top_name for top_name in splits if tree[top_name] - {""}]:
        example = next((top_name for top_name in nested if "train" in top_name.lower()), nested[0])
        raise UserError(f"{message} Specify one split, such as {directory / example}.")
    raise UserError(
        f"{message} Keep only one directory per class there, or specify a CSV with the "
        "columns path and label."
    )


def _validate_classes(tree: Tree, directory: Path, wrapper: str) -> None:
    expected = f"{directory} must hold one directory of images per class"
    if len(set(map(normalize_unicode, tree))) < 2:
        only_name = next(iter(tree), Path(wrapper).name)
        found = f"has only {only_name}" if only_name else "its images are in none"
        raise UserError(f"{expected}, and at least two, but {found}.")
    children = [child for names in tree.values() for child in names]
    if "" not in children and len(children) > len(tree):
        raise UserError(
            f"{expected}, but its directories hold only subdirectories. Specify one of them, or if "
            f"each is a dataset, write '{directory / wrapper}/*'."
        )


def _format_hints(listing: Listing, reasons: dict[str, str]) -> str:
    """Returns sentences that name what was skipped, and the files that may hold the labels."""
    examples = {reason: file for file, reason in reversed(reasons.items())}
    hints = [f" Skipped {file} and any like it: {reason}." for reason, file in examples.items()]
    candidates = [
        file
        for extension in _LABEL_FILE_EXTENSIONS
        for file in listing.others
        if get_extension(file) == extension and "readme" not in file.lower()
    ]
    if candidates:
        names = ", ".join(str(listing.directory / file) for file in candidates[:3])
        hints.append(
            f" The labels may be in {names}; only a CSV with the columns path and label is read."
        )
    return "".join(hints)
