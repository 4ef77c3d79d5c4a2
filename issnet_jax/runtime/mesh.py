"""Data-parallel training: jit follows its arguments' shardings, and these functions set them."""

import functools
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from issnet_jax.data.loaders import Shard


def create_data_mesh(batch_size: int, devices: list[jax.Device] | None = None) -> Mesh:
    """Returns a mesh of `devices`, by default all, with the axes "data" and "replica".

    "data" has as many devices as divide `batch_size`, and "replica" duplicates their work.
    The axes are Auto ones: on `jax.make_mesh`'s Explicit axes the SVD of a sharded batch raises.
    """
    # Sorted by process, so that each process's shard of a batch is contiguous.
    ordered = np.array(sorted(devices or jax.devices(), key=lambda device: device.process_index))
    return Mesh(ordered.reshape(math.gcd(batch_size, len(ordered)), -1), ("data", "replica"))


def get_replicated_sharding(mesh: Mesh) -> NamedSharding:
    """Returns the sharding that puts a whole array on every device of `mesh`."""
    return NamedSharding(mesh, PartitionSpec())


def get_batch_sharding(mesh: Mesh, axis: int = 0) -> NamedSharding:
    """Returns the sharding over `mesh` of an array whose `axis` is the batch."""
    return NamedSharding(mesh, PartitionSpec(*[None] * axis, "data"))


def replicate_tree(tree: Any, mesh: Mesh) -> Any:
    """Returns `tree` on every device of `mesh`. Every process must pass the same arrays."""
    if not mesh.is_multi_process:
        return jax.device_put(tree, get_replicated_sharding(mesh))
    # Across processes, `device_put` rejects random keys, and gathers other arrays to compare them.
    return jax.tree.map(
        lambda x: jax.make_array_from_callback(x.shape, get_replicated_sharding(mesh), lambda _: x),
        tree,
    )


def get_local_shard(mesh: Mesh) -> Shard:
    """Returns the shard of each batch that this process's devices in `mesh` compute."""
    is_local = np.isin(mesh.device_ids, [device.id for device in mesh.local_devices])
    indices = np.flatnonzero(is_local.any(1))
    return Shard(int(indices[0]), int(indices[-1]) + 1, mesh.shape["data"])


def assemble_global_batch(local_batch: Any, mesh: Mesh, shard: Shard) -> Any:
    """Returns arrays sharded over `mesh`, given this process's `shard` of them, `local_batch`."""
    if not mesh.is_multi_process:
        return jax.device_put(local_batch, get_batch_sharding(mesh))

    def assemble_array(array: np.ndarray) -> Array:
        shape = (len(array) * shard.part_count // (shard.stop - shard.start), *array.shape[1:])
        return jax.make_array_from_process_local_data(get_batch_sharding(mesh), array, shape)

    return jax.tree.map(assemble_array, local_batch)


class SignalPoll:
    """Returns the maximum `signal_number` that any process of `mesh` passes at a step.

    With several processes it is that of the previous step, so that no device waits for it.
    """

    def __init__(self, mesh: Mesh) -> None:
        per_device = NamedSharding(mesh, PartitionSpec(mesh.axis_names))
        self._is_multi_process, self._pending_maximum = mesh.is_multi_process, 0
        self._reduce_max = jax.jit(jnp.max, out_shardings=get_replicated_sharding(mesh))
        self._create_array = functools.cache(
            lambda signal_number: jax.make_array_from_callback(
                (mesh.size,), per_device, lambda _: np.array([signal_number], np.int32)
            )
        )

    def __call__(self, signal_number: int) -> int:
        if self._is_multi_process:
            previous_maximum = int(self._pending_maximum)
            self._pending_maximum = self._reduce_max(self._create_array(signal_number))
            return previous_maximum
        return signal_number
