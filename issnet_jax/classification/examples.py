"""Converts support images to training examples, so that copies of an image count once."""

import collections
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from sklearn.preprocessing import normalize

from issnet_jax.data.copies import Copies

# Copies merge up to this multiple of the longest cosine distance from one to its nearest. A burst
# of frames then becomes one example, and a slowly changing video becomes several.
_MERGE_RADIUS = 4


class Examples(NamedTuple):
    """The examples that a method is fitted to. Each field has one row per example."""

    indices: np.ndarray  # of its first image in the support
    features: np.ndarray  # the mean over its images
    labels: np.ndarray
    groups: np.ndarray  # equal for examples that are copies but were not merged
    is_checked: np.ndarray  # whether a user has verified its label


def merge_copies(
    features: np.ndarray, labels: np.ndarray, copies: Copies, is_checked: np.ndarray
) -> Examples:
    """Returns the examples that remain after merging the `copies` within each class.

    `features` [n, d], `labels` [n] and `is_checked` [n] have one row per support image.
    """
    indices_by_group = collections.defaultdict[tuple[int, int], dict[int, int]](dict)
    checked_images = set(zip(labels[is_checked], copies.exact[is_checked], strict=True))
    for index, (label, exact, group) in enumerate(zip(labels, *copies, strict=True)):
        indices_by_group[label, group].setdefault(exact, index)
    clusters = sorted(
        cluster
        for distinct_indices in indices_by_group.values()
        for cluster in _cluster_copies(features, np.array(list(distinct_indices.values())))
    )
    indices = np.array([cluster[0] for cluster in clusters])
    return Examples(
        indices,
        np.stack([features[cluster].mean(0) for cluster in clusters]),
        labels[indices],
        copies.groups[indices],
        np.array(
            [
                any((labels[i], copies.exact[i]) in checked_images for i in cluster)
                for cluster in clusters
            ]
        ),
    )


def _cluster_copies(features: np.ndarray, indices: np.ndarray) -> Iterator[list[int]]:
    """Partitions `indices` of near copies by their `features`."""
    if len(indices) == 1:
        yield indices.tolist()
        return
    unit_features = normalize(features[indices])
    distances = np.maximum(1 - unit_features @ unit_features.T, 0)
    np.fill_diagonal(distances, 0)
    is_near = distances <= _MERGE_RADIUS * np.partition(distances, 1)[:, 1].max()
    is_unassigned = np.ones(len(indices), bool)
    while is_unassigned.any():
        is_in_cluster = is_unassigned & is_near[is_unassigned.argmax()]
        is_unassigned &= ~is_in_cluster
        yield indices[is_in_cluster].tolist()
