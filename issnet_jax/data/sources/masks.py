"""Finding segmentation masks among a dataset's images.

Names select candidates and pixels decide, so that photos in a class called mask remain examples.
Only a few files of each group of candidates are decoded.
"""

import collections
import posixpath
import re
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from issnet_jax.data.images.decoding import UnreadableImageError, read_image
from issnet_jax.data.placeholders import fetch_content
from issnet_jax.data.sources.directory_names import is_generic_word, split_words

_MARKERS = (
    r"masks?|msk|segs?|segm|segmentations?|segmented|gt|gts|ground[ _-]?truths?|labels?|"
    r"annotations?|annot?s?|trimaps?|mattes?"
)
_MARKER = re.compile(rf"(?<![a-z])(?:{_MARKERS})(?![a-z])", re.IGNORECASE)
_MARKER_PREFIXES = ("mask", "msk", "seg", "gt", "ground", "label", "anno", "trimap", "matte")
_SUFFIX_START = re.compile(r"[ _.-][^\W\d_]")
_SUFFIX = re.compile(r"(?P<base>.+?)(?P<suffix>[ _.-][^\W\d_]+)[ _.-]?\d*")
_NEGATIONS = frozenset({"no", "non", "not", "without", "with"})
_SAMPLE_COUNT, _SAMPLED_IMAGE_SIZE, _MASK_COLOR_COUNT = 4, 128, 8
# The minimum `_compute_mask_score` where the layout implies masks, and where it only allows them.
_LIKELY_SCORE, _CERTAIN_SCORE = 0.8, 0.97


class _Candidates(NamedTuple):
    files: list[str]
    is_implied: bool  # by their names and positions; otherwise the pixels must be conclusive


def find_masks(directory: Path, files: Sequence[str]) -> set[str]:
    """Returns those of the image `files`, relative to `directory`, that are masks."""
    files_by_parent: dict[str, list[str]] = collections.defaultdict(list)
    for file in files:
        files_by_parent[file.rpartition("/")[0]].append(file)
    groups = [*_group_by_directory(files_by_parent), *_group_by_file_name(files_by_parent)]
    masks: set[str] = set()
    for group in groups:
        scores = _score_sample(directory, group.files)
        if group.is_implied:
            is_mask = all(score is None or score >= _LIKELY_SCORE for score in scores)
        else:
            is_mask = all(score is not None and score >= _CERTAIN_SCORE for score in scores)
            # Line drawings and binary images look like masks, but then so does the whole dataset.
            is_mask = is_mask and _contains_photos(directory, files, {*group.files, *masks})
        if is_mask:
            masks.update(group.files)
    return masks


def _get_stem(file: str) -> str:
    return file.rpartition("/")[2].rpartition(".")[0]


def _group_by_directory(files_by_parent: dict[str, list[str]]) -> Iterator[_Candidates]:
    """Yields the contents of directories with names such as masks or train_gt."""
    children: dict[str, set[str]] = collections.defaultdict(set)
    marked: dict[str, list[str]] = collections.defaultdict(list)
    for parent, files in files_by_parent.items():
        parts = parent.split("/")
        for depth, part in enumerate(parts):
            children["/".join(parts[:depth])].add(part)
            if _MARKER.search(" ".join(split_words(part))):
                marked["/".join(parts[: depth + 1])] += files
    if not marked:
        return
    stem_counts = collections.Counter(
        _get_stem(file) for parent_files in files_by_parent.values() for file in parent_files
    )
    groups: dict[tuple[str, bool], list[str]] = collections.defaultdict(list)
    for path, files in marked.items():
        parent, name = posixpath.split(path)
        siblings = [split_words(sibling) for sibling in children[parent]]
        if any(
            _NEGATIONS.intersection(words) and _MARKER.search(" ".join(words)) for words in siblings
        ):
            continue  # mask beside no_mask
        has_image_sibling = any(_is_image_directory(words, name) for words in siblings)
        is_inside_class = bool(parent) and len(files_by_parent.get(parent, ())) * 2 >= len(files)
        own_counts = collections.Counter(map(_get_stem, files))
        paired_count = sum(
            count
            for stem, count in own_counts.items()
            if stem_counts[stem] > count or _strip_marker(stem) in stem_counts
        )
        if has_image_sibling or is_inside_class or paired_count * 2 >= len(files):
            groups[name, has_image_sibling or is_inside_class] += files
    for (_, is_implied), files in groups.items():
        yield _Candidates(files, is_implied)


def _is_image_directory(words: list[str], mask_name: str) -> bool:
    """Returns whether a directory named by `words` holds the images for its sibling `mask_name`.

    That is images for masks, and train_images for train_masks, but not cat_images for label_a.
    """
    qualifier = _MARKER.sub("", " ".join(split_words(mask_name))).split()
    if not words or words[-1].isdigit() or not is_generic_word(words[-1]):
        return False
    return set(qualifier) <= set(words)


def _strip_marker(stem: str) -> str | None:
    """Returns the stem of the image that `stem` would be the mask of, or None without a marker."""
    marker = _MARKER.search(stem)
    if not marker:
        return None
    return (stem[: marker.start()] or stem[marker.end() :]).strip(" _.-")


def _group_by_file_name(files_by_parent: dict[str, list[str]]) -> Iterator[_Candidates]:
    """Yields files named after another in their directory, or with a marker that others lack."""
    groups: dict[tuple[str, bool], list[str]] = collections.defaultdict(list)
    for files in files_by_parent.values():
        stems = list(map(_get_stem, files))
        stem_counts = collections.Counter(stems)
        if not _has_mask_candidates(stems, stem_counts):
            continue
        bases = list(map(_strip_marker, stems))
        has_unmarked = None in bases
        for file, stem, base in zip(files, stems, bases, strict=True):
            if base is not None:
                if has_unmarked:
                    marker = _MARKER.findall(stem)[0].lower()
                    groups[marker, base in stem_counts] += [file]
            elif (match := _SUFFIX.fullmatch(stem)) and match["base"] in stem_counts:
                groups[match["suffix"], False] += [file]
            elif stem_counts[stem] > 1:  # such as 1.jpg and 1.png
                groups[file.rpartition(".")[2], False] += [file]
    # An annotation covers much of a dataset. This also bounds the number of files decoded.
    min_count = max(2, sum(map(len, files_by_parent.values())) // 50)
    for (_, is_implied), files in groups.items():
        if is_implied or len(files) >= min_count:
            yield _Candidates(files, is_implied)


def _has_mask_candidates(stems: list[str], unique_stems: Collection[str]) -> bool:
    """Returns whether one directory's `stems` may include masks, as a fast pre-filter."""
    text = "\n".join(stems)
    if len(unique_stems) < len(stems) or any(word in text.lower() for word in _MARKER_PREFIXES):
        return True
    return any(
        text[text.rfind("\n", 0, match.start()) + 1 : match.start()] in unique_stems
        for match in _SUFFIX_START.finditer(text)
    )


def _contains_photos(directory: Path, files: Sequence[str], excluded: set[str]) -> bool:
    """Returns whether any sampled file of `files`, apart from `excluded`, is unlike a mask."""
    scores = _score_sample(directory, [file for file in files if file not in excluded])
    return any(score is not None and score < _LIKELY_SCORE for score in scores)


def _score_sample(directory: Path, files: Sequence[str]) -> Iterator[float | None]:
    """Yields the scores of a few evenly spaced `files`, with None for one that is unreadable."""
    # An odd step reaches both kinds where images and masks alternate.
    for file in files[:: (len(files) // _SAMPLE_COUNT) | 1]:
        try:
            yield _compute_mask_score(read_image(fetch_content(directory / file)))
        except UnreadableImageError:
            yield None


def _compute_mask_score(pixels: np.ndarray) -> float:
    """Returns the fraction of `pixels` [h, w, 3] that a few colors account for.

    Near-black and near-white count as two colors, because JPEG adds noise to a binary mask.
    """
    step = max(1, min(pixels.shape[:2]) // _SAMPLED_IMAGE_SIZE)
    colors = pixels[::step, ::step].reshape(-1, 3).astype(np.int32)
    counts = np.unique(colors @ [65536, 256, 1], return_counts=True)[1]
    palette_fraction = np.sort(counts)[-_MASK_COLOR_COUNT:].sum() / len(colors)
    black_fraction, white_fraction = np.mean(colors.max(1) < 32), np.mean(colors.min(1) > 223)
    binary_fraction = black_fraction + white_fraction if black_fraction and white_fraction else 0
    return float(max(palette_fraction, binary_fraction))
