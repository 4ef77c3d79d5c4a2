"""Maps a function over independent items, such as images or episodes, on devices and cores."""

import queue
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np

from issnet_jax.base.parallel import map_parallel
from issnet_jax.runtime import distributed
from issnet_jax.tuning import Workers

# From the constants, on one device, and a batch of indices, to arrays with a row per index.
BatchFunction = Callable[[Any, np.ndarray], Any]


def map_batches(
    process_batch: BatchFunction, constants: Any, indices: np.ndarray, workers: Workers
) -> Iterator[tuple[np.ndarray, Any]]:
    """Yields each batch of `indices` in order, with its outputs as NumPy arrays.

    Args:
        process_batch: Computes the outputs of a batch. No index may affect another's output,
            since the last batch is padded so that there is one compilation.
        constants: The first argument of `process_batch`, which is copied to each device.
        indices: The items to process.
        workers: The device of each thread, and the batch size.
    """
    if not len(indices):
        return iter(())
    batch_size = workers.batch_size
    batches = np.split(indices, range(batch_size, len(indices), batch_size))
    devices = workers.devices[: len(batches)]
    device_constants = {device: jax.device_put(constants, device) for device in set(devices)}
    idle_devices: queue.SimpleQueue[jax.Device] = queue.SimpleQueue()
    for device in devices:
        idle_devices.put(device)

    def run_batch(batch: np.ndarray) -> tuple[np.ndarray, Any]:
        device = idle_devices.get()
        try:
            padded = np.pad(batch, (0, batch_size - len(batch)), "edge")
            outputs = process_batch(device_constants[device], padded)
            return batch, jax.tree.map(lambda x: np.asarray(x)[: len(batch)], outputs)
        finally:
            idle_devices.put(device)

    return map_parallel(run_batch, batches, len(devices))


def map_indices(process_batch: BatchFunction, constants: Any, count: int, workers: Workers) -> Any:
    """Returns the concatenated outputs for the first `count` indices, sharded over processes.

    `process_batch`, `constants` and `workers` are as for `map_batches`.
    """
    process_count = distributed.get_process_count()
    # With fewer indices than processes, each still needs one output to obtain the tree structure.
    indices = distributed.select_shard(np.arange(max(count, process_count)) % count)
    batches = [outputs for _, outputs in map_batches(process_batch, constants, indices, workers)]
    arrays, structure = jax.tree.flatten(jax.tree.map(lambda *x: np.concatenate(x), *batches))
    if process_count > 1:
        shards_by_array = zip(*distributed.all_gather(arrays), strict=True)
        arrays = [np.concatenate(shards)[:count] for shards in shards_by_array]
    return jax.tree.unflatten(structure, arrays)
