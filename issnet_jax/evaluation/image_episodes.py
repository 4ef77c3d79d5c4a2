"""Runs methods that take images, such as the fine-tune, on stacks of episodes."""

import functools
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np
from jax import Array, lax
from jax.sharding import make_single_device_sharding
from jax.stages import Lowered

from issnet_jax import tuning
from issnet_jax.adaptation.method import Method, State, fit_with_seed, predict_labels
from issnet_jax.data.episodes import EpisodeArrays
from issnet_jax.data.image_cache import ArraySource
from issnet_jax.runtime import distributed
from issnet_jax.runtime.compilation import (
    compile_async,
    describe_arrays,
    describe_stack,
    measure_program_bytes,
    wait_for_compilation,
)
from issnet_jax.runtime.device_tables import DeviceTable, count_table_bytes, upload_table
from issnet_jax.runtime.workers import map_batches
from issnet_jax.tuning import Workers

_take_rows = jax.jit(DeviceTable.take)


def run_image_episodes(
    method: Method,
    images: ArraySource,
    episodes: EpisodeArrays,
    seeds: np.ndarray,
    episode_indices: np.ndarray,
    stack_size: int,
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yields the indices and predictions of each finished stack, from every process.

    Args:
        method: A method that takes images.
        images: The uint8 images that `episodes` index. They stay on an accelerator if they fit.
        episodes: All the episodes of a task.
        seeds: One for each of `episodes`.
        episode_indices: The episodes that this process runs.
        stack_size: The episodes that a device runs concurrently, or 0 to select that by memory.
    """

    def gather_arguments(table: DeviceTable | None, indices: np.ndarray | int) -> tuple[Any, ...]:
        read_images = functools.partial(_take_rows, table) if table else images.__getitem__
        support = read_images(episodes.support[indices])
        queries = read_images(episodes.query[indices])
        return support, episodes.support_labels[indices], seeds[indices], queries

    def run_stack(constants: tuple[Method, Any, Array], indices: np.ndarray) -> Array:
        method, table, device_marker = constants
        # Resident or not, the arguments must be placed as `plan_stacks` compiled for.
        arguments = jax.device_put(gather_arguments(table, indices), device_marker.device)
        return fit_and_score(method, *arguments)

    example, table = gather_arguments(None, 0), None
    workers, spare_bytes = plan_stacks(method, example, max(len(episode_indices), 1), stack_size)
    table_bytes = count_table_bytes(images)
    streamed_bytes = len(episode_indices) * sum(x.nbytes for x in example)
    if table_bytes <= spare_bytes and tuning.is_worth_uploading(table_bytes, streamed_bytes):
        table = upload_table(images, make_single_device_sharding(workers.devices[0]))
    stacks = map_batches(run_stack, (method, table, np.int32(0)), episode_indices, workers)
    return distributed.gather_results(stacks, len(workers.devices))


def plan_stacks(
    method: Method, example: tuple[Any, ...], episode_count: int, stack_size: int = 0
) -> tuple[Workers, int]:
    """Compiles `fit_and_score` for the largest useful stack that fits in device memory.

    Args:
        method: A method that takes images.
        example: The other arguments of `fit_and_score`, for one episode.
        episode_count: How many episodes this process will run.
        stack_size: The episodes that a device runs concurrently, or 0 to select that here.

    Returns:
        The workers, and the bytes that an accelerator has left beside the program.
    """
    footprint = method.footprint(len(example[0]))
    workers = tuning.plan_finetune_workers(episode_count, *footprint, stack_size)
    sharding = make_single_device_sharding(workers.devices[0])

    def lower_program() -> Lowered:
        arguments = describe_arrays(
            (method, *describe_stack(example, workers.batch_size)), sharding
        )
        return fit_and_score.lower(*arguments)

    while True:
        program = wait_for_compilation(method.name, compile_async(lower_program))
        required_bytes = measure_program_bytes(program)
        free_bytes = 0 if tuning.is_cpu_backend() else tuning.get_free_bytes()
        if required_bytes <= free_bytes or workers.batch_size == 1 or stack_size:
            return workers, free_bytes - required_bytes
        workers = tuning.balance_stacks(
            episode_count, workers.batch_size * free_bytes // required_bytes
        )


def fit_stack(method: Method, support: Array, labels: Array, seeds: Array) -> State:
    """Fits `method` to each episode. `support`, `labels`, `seeds` and the states are stacked."""
    if len(seeds) > 1:
        return jax.vmap(fit_with_seed, (None, 0, 0, 0))(method, support, labels, seeds)
    # A single episode has one set of weights, so its convolutions need not become matmuls.
    return jax.tree.map(lambda x: x[None], fit_with_seed(method, support[0], labels[0], seeds[0]))


def score_stack(method: Method, states: State, queries: Array) -> Array:
    """Returns [episodes, variants, queries] predictions of `method`.

    `states` and `queries` are stacked by episode. The episodes are scored in sequence, since the
    queries of one saturate a device.
    """
    return lax.map(lambda episode: predict_labels(method, *episode), (states, queries))


@functools.partial(jax.jit, compiler_options=tuning.COMPILER_OPTIONS)
def fit_and_score(
    method: Method, support: Array, labels: Array, seeds: Array, queries: Array
) -> Array:
    """Runs `fit_stack` and `score_stack` as one program, which outputs no weights.

    It fits `method` to the stacked `support`, `labels` and `seeds`, and returns the [episodes,
    variants, queries] predictions for `queries`.
    """
    return score_stack(method, fit_stack(method, support, labels, seeds), queries)
