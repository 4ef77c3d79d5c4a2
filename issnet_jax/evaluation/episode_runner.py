"""Runs a few-shot method on batches of episodes."""

import functools
from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.sharding import make_single_device_sharding

from issnet_jax import tuning
from issnet_jax.adaptation.method import Method, fit_with_seed, predict_labels
from issnet_jax.data.episodes import EpisodeArrays
from issnet_jax.data.image_cache import ArraySource
from issnet_jax.evaluation.image_episodes import run_image_episodes
from issnet_jax.runtime import distributed
from issnet_jax.runtime.compilation import compile_async, describe_arrays
from issnet_jax.runtime.workers import map_batches

_MIN_TABLE_ROWS = 4096


class EpisodeResults(NamedTuple):
    """The results of one batch of episodes."""

    indices: np.ndarray  # [episodes] indices into the task's episodes
    predictions: np.ndarray  # [episodes, variants, queries]
    accuracies: np.ndarray  # [episodes, variants] in percent; NaN where the scores were not finite


def run_episodes(
    method: Method,
    inputs: ArraySource,
    episodes: EpisodeArrays,
    seeds: np.ndarray,
    episode_indices: np.ndarray,
    stack_size: int = 0,
) -> Iterator[EpisodeResults]:
    """Yields the results of batches of episodes as they finish, from every process.

    Args:
        method: The few-shot method.
        inputs: The features or images that `episodes` index, according to `method.takes`.
        episodes: All the episodes of a task.
        seeds: One for each of `episodes`.
        episode_indices: The indices of the episodes to run.
        stack_size: The episodes on images that a device runs concurrently; 0 selects by memory.
    """
    episode_indices = distributed.select_shard(episode_indices)
    if method.takes == "features":
        batches = _run_feature_episodes(method, inputs[:], episodes, seeds, episode_indices)
    else:
        batches = run_image_episodes(method, inputs, episodes, seeds, episode_indices, stack_size)
    for indices, predictions in batches:
        is_correct = predictions == episodes.query_labels[indices, None]
        accuracies = np.where(predictions < 0, np.nan, 100 * is_correct).mean(-1)
        yield EpisodeResults(indices, predictions, accuracies)


def _run_feature_episodes(
    method: Method,
    features: np.ndarray,
    episodes: EpisodeArrays,
    seeds: np.ndarray,
    episode_indices: np.ndarray,
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    table = np.pad(features, [(0, _count_table_rows(len(features)) - len(features)), (0, 0)])
    workers, vectorized_count = tuning.plan_feature_workers(len(episode_indices), features.shape[1])

    def evaluate_batch(constants: tuple[Method, Array], indices: np.ndarray) -> Array:
        batch = [x[indices] for x in (*episodes, seeds)]
        return _predict_from_table(*constants, batch, vectorized_count)

    return distributed.gather_results(
        map_batches(evaluate_batch, (method, table), episode_indices, workers), len(workers.devices)
    )


def _count_table_rows(image_count: int) -> int:
    """Returns `image_count` rounded up to a power of two, so that targets share compilations."""
    return max(1 << (image_count - 1).bit_length(), _MIN_TABLE_ROWS)


def precompile_episodes(method: Method, features: Any, episodes: EpisodeArrays) -> None:
    """Starts compiling `run_episodes` for `method`, and the shapes of `features` and `episodes`."""
    workers, vectorized_count = tuning.plan_feature_workers(
        len(episodes.support), features.shape[1]
    )
    table = features.update(shape=(_count_table_rows(len(features)), features.shape[1]))
    constants = describe_arrays((method, table), make_single_device_sharding(workers.devices[0]))
    indices = np.zeros(workers.batch_size, int)
    arrays = [*(x[indices] for x in episodes), indices]
    compile_async(lambda: _predict_from_table.lower(*constants, arrays, vectorized_count))


@functools.partial(jax.jit, static_argnums=3, compiler_options=tuning.COMPILER_OPTIONS)
def _predict_from_table(
    method: Method, table: Array, episodes: list[Array], vectorized_count: int
) -> Array:
    """Returns the predictions for `episodes`, whose features are gathered on the device."""

    def evaluate_episode(episode: list[Array]) -> Array:
        support, support_labels, query, _, seed = episode
        state = fit_with_seed(
            method, jnp.take(table, support, 0, mode="clip"), support_labels, seed
        )
        return predict_labels(method, state, jnp.take(table, query, 0, mode="clip"))

    return lax.map(evaluate_episode, episodes, batch_size=vectorized_count)
