"""Identifies episodes by their pixels, so that a changed image never keeps its stored score."""

from typing import NamedTuple

import numpy as np

from issnet_jax.base.hashing import compute_digest, derive_seed
from issnet_jax.data.episodes import Episode, EpisodeArrays, Task, build_episode_arrays
from issnet_jax.data.image_cache import CachedImages


class KeyedEpisodes(NamedTuple):
    """A task's episodes, each with its seed and the key that its scores are stored by."""

    task: Task
    arrays: EpisodeArrays
    seeds: np.ndarray
    keys: list[str]


def compute_episode_keys(
    task: Task, episodes: list[Episode], images: CachedImages, seed: int
) -> KeyedEpisodes:
    """Returns the `episodes` of `task` as indices into `images`, with seeds derived from `seed`."""
    arrays = build_episode_arrays(episodes, images.dataset)
    seeds = [derive_seed(seed, task, index) for index in range(len(episodes))]
    keys = [
        compute_digest(
            images.checksums[support], images.checksums[query], query_labels, episode_seed
        )
        for support, _, query, query_labels, episode_seed in zip(*arrays, seeds, strict=True)
    ]
    return KeyedEpisodes(task, arrays, np.array(seeds), keys)
