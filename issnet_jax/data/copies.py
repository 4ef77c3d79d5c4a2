"""Finds exact and near copies among images, such as bursts and augmented exports."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from PIL import Image
from scipy import sparse

from issnet_jax.base.hashing import compute_digest
from issnet_jax.base.parallel import map_parallel
from issnet_jax.data.alignment import THUMBNAIL_SIZE, Aligner
from issnet_jax.data.image_inputs import ImageInput
from issnet_jax.data.images.decoding import OpenedImage, render_image
from issnet_jax.data.images.intensity import IntensityRange

MAX_NEAR_COPY_IMAGES = 10_000  # larger sets are searched for exact copies only

_SEARCH_WINDOW = 1000  # how many of the following images, sorted by class, each is compared with
_CANDIDATE_COUNT, _MIN_COARSE_CORRELATION = 4, 0.6
# Near copies have at most this mismatch, and this fraction of the baseline within or between
# classes. The latter keeps the images of a fixed camera apart, though they all resemble each other.
_MAX_MISMATCH, _MAX_RELATIVE_MISMATCH = 0.11, 0.2
_BASELINE_PAIR_COUNT, _PAIR_BATCH_SIZE = 64, 256
_MAX_CONFLICTS_NAMED = 10


class Signature(NamedTuple):
    digest: str
    thumbnail: np.ndarray  # gray


class Copies(NamedTuple):
    """For each image, the index of the first image of its exact copies, and of all its copies."""

    exact: np.ndarray
    groups: np.ndarray

    def describe(self, names: Sequence[str], labels: Sequence[object]) -> Iterator[str]:
        """Yields warnings about the copies, given the images' `names` and `labels`."""
        is_exact = self.exact != np.arange(len(names))
        is_near = (self.groups != np.arange(len(names))) & ~is_exact
        for kind, mask, first_indices in (
            ("Exact", is_exact, self.exact),
            ("Near", is_near, self.groups),
        ):
            if mask.any():
                index = mask.argmax()
                yield (
                    f"{kind} copies: {mask.sum():,} of {len(names):,} images duplicate another, as "
                    f"{names[index]} does {names[first_indices[index]]}."
                )
        conflicts = [
            (first, i) for i, first in enumerate(self.groups) if labels[first] != labels[i]
        ]
        for first, index in conflicts[:_MAX_CONFLICTS_NAMED]:
            kind = "are" if self.exact[first] == self.exact[index] else "look like"
            yield (
                f"In two classes: {names[first]} ({labels[first]}) and {names[index]} "
                f"({labels[index]}) {kind} the same image."
            )
        if len(conflicts) > _MAX_CONFLICTS_NAMED:
            yield f"In two classes: {len(conflicts) - _MAX_CONFLICTS_NAMED:,} more."
        if len(names) > MAX_NEAR_COPY_IMAGES:
            yield f"Near copies are not searched for among over {MAX_NEAR_COPY_IMAGES:,} images."


def compute_signature(image: OpenedImage, intensity: IntensityRange | None) -> Signature:
    """Returns what `find_copies` needs of an opened `image`, rendered in the range `intensity`."""
    pixels = render_image(image, 2 * THUMBNAIL_SIZE, intensity)
    return Signature(
        compute_digest(pixels, intensity),
        np.asarray(Image.fromarray(pixels).convert("L").reduce(2)),
    )


def read_signatures(
    images: Sequence[ImageInput], intensity: IntensityRange | None
) -> list[Signature]:
    """Opens `images` and returns `compute_signature` of each, in the range `intensity`."""

    def read_signature(image: ImageInput) -> Signature:
        with image.open() as opened_image:
            return compute_signature(opened_image, intensity)

    return list(map_parallel(read_signature, images))


def find_copies(signatures: Sequence[Signature], labels: np.ndarray) -> Copies:
    """Groups the images of `signatures`, whose classes are `labels`. Copies may cross classes."""
    image_count = len(signatures)
    exact = _find_first_indices([signature.digest for signature in signatures])
    pairs = [np.stack([np.arange(image_count), exact], 1)]
    distinct = np.unique(exact)
    if len(distinct) > 1 and image_count <= MAX_NEAR_COPY_IMAGES:
        distinct = distinct[labels[distinct].argsort(kind="stable")]
        aligner = Aligner(np.stack([signatures[index].thumbnail for index in distinct]))
        pairs.append(distinct[_find_near_pairs(aligner, labels[distinct])])
    edges = np.concatenate(pairs)
    graph = sparse.coo_array((np.ones(len(edges)), edges.T), (image_count, image_count))
    return Copies(exact, _find_first_indices(sparse.csgraph.connected_components(graph)[1]))


def _find_first_indices(values: Sequence[str] | np.ndarray) -> np.ndarray:
    """Returns the index of the first occurrence of each of `values`."""
    _, first_indices, inverse = np.unique(values, return_index=True, return_inverse=True)
    return first_indices[inverse]


def _find_near_pairs(aligner: Aligner, labels: np.ndarray) -> np.ndarray:
    """Returns [n, 2] indices of near copies among the images of `aligner`, sorted by `labels`."""
    pairs, transforms = [], []
    for index in range(len(labels) - 1):
        other_indices = np.arange(index + 1, min(index + 1 + _SEARCH_WINDOW, len(labels)))
        correlations, best_transforms = aligner.search_transforms(index, other_indices)
        for best in (-correlations).argsort()[:_CANDIDATE_COUNT]:
            if correlations[best] > _MIN_COARSE_CORRELATION:
                pairs.append((index, other_indices[best]))
                transforms.append(best_transforms[best].copy())
    candidates = np.array(pairs, int).reshape(-1, 2)
    mismatches = np.ones(len(candidates))
    for start in range(0, len(candidates), _PAIR_BATCH_SIZE):
        batch = slice(start, start + _PAIR_BATCH_SIZE)
        mismatches[batch] = aligner.measure_mismatch(candidates[batch], np.array(transforms[batch]))
    threshold = _MAX_MISMATCH
    if (mismatches < threshold).any():
        baselines = (
            _measure_within_class_mismatch(aligner, labels),
            _measure_between_class_mismatch(aligner, labels),
        )
        threshold = min(threshold, _MAX_RELATIVE_MISMATCH * max(baselines))
    return candidates[mismatches < threshold]


def _measure_within_class_mismatch(aligner: Aligner, labels: np.ndarray) -> float:
    """Returns the typical mismatch of two images of a class, for sorted `labels`.

    It is the upper quartile of random pairs, since many of those may be copies.
    """
    starts, stops = labels.searchsorted(labels), labels.searchsorted(labels, "right")
    if (stops - starts == 1).all():
        return 0.0
    rng = np.random.default_rng(0)
    first_indices = rng.choice(np.flatnonzero(stops - starts > 1), _BASELINE_PAIR_COUNT)
    second_indices = rng.integers(starts[first_indices], stops[first_indices] - 1)
    second_indices += second_indices >= first_indices
    return float(
        np.percentile(_measure_best_matches(aligner, first_indices, second_indices[:, None]), 75)
    )


def _measure_between_class_mismatch(aligner: Aligner, labels: np.ndarray) -> float:
    """Returns the median mismatch of an image with its best match in another class of `labels`."""
    if len(set(labels)) == 1:
        return 0.0
    first_indices = np.random.default_rng(0).permutation(len(labels))[:_BASELINE_PAIR_COUNT]
    other_indices = [np.flatnonzero(labels != labels[index]) for index in first_indices]
    return float(np.median(_measure_best_matches(aligner, first_indices, other_indices)))


def _measure_best_matches(
    aligner: Aligner, indices: np.ndarray, candidates: Iterable[np.ndarray]
) -> np.ndarray:
    """Returns the mismatch of each of `indices` with the most similar of its `candidates`."""
    pairs, transforms = [], []
    for index, other_indices in zip(indices, candidates, strict=True):
        correlations, best_transforms = aligner.search_transforms(index, other_indices)
        pairs.append((index, other_indices[correlations.argmax()]))
        transforms.append(best_transforms[correlations.argmax()].copy())
    return aligner.measure_mismatch(np.array(pairs), np.array(transforms))
