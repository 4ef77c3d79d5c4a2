"""Delivers training batches to the devices, stacked for several steps."""

import itertools
import logging
from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.sharding import Mesh

from issnet_jax import tuning
from issnet_jax.data.image_cache import Selection
from issnet_jax.data.loaders import Batch
from issnet_jax.runtime import distributed
from issnet_jax.runtime.device_tables import DeviceTable, count_table_bytes, upload_table
from issnet_jax.runtime.mesh import (
    assemble_global_batch,
    get_batch_sharding,
    get_local_shard,
    get_replicated_sharding,
)
from issnet_jax.training.step_program import StepProgram, TrainingSpec

log = logging.getLogger(__name__)

type BatchStack = dict[str, Array]  # each is [steps, batch, ...]


class _StreamedInput:
    """The host reads this process's shard of each batch, and transfers it."""

    def __init__(self, mesh: Mesh) -> None:
        self._mesh, self.shard = mesh, get_local_shard(mesh)
        self._stack = jax.jit(_stack_batches, out_shardings=get_batch_sharding(mesh, axis=1))

    def transfer_batches(self, batches: list[Any]) -> BatchStack:
        return self._stack(
            [assemble_global_batch(batch, self._mesh, self.shard) for batch in batches]
        )


class _ResidentInput:
    """Every device holds the tables that `example` indexes, and gathers its own shard."""

    shard = None  # the host reads nothing

    def __init__(self, mesh: Mesh, example: Batch) -> None:
        replicated = get_replicated_sharding(mesh)
        uploaded = {id(table): upload_table(table, replicated) for table in _list_tables(example)}
        self._tables = {name: uploaded[id(selection.table)] for name, selection in example.items()}
        self._sharding = get_batch_sharding(mesh, axis=1)
        self._gather = jax.jit(_gather_batches, out_shardings=self._sharding)

    def transfer_batches(self, batches: list[Any]) -> BatchStack:
        def transfer_indices(*selections: Selection) -> Array:
            stack = np.array([selection.indices for selection in selections], np.int32)
            return jax.make_array_from_callback(stack.shape, self._sharding, stack.__getitem__)

        return self._gather(self._tables, jax.tree.map(transfer_indices, *batches))


def _stack_batches(batches: list[dict[str, Array]]) -> BatchStack:
    return jax.tree.map(lambda *arrays: jnp.stack(arrays), *batches)


def _gather_batches(tables: dict[str, DeviceTable], indices: dict[str, Array]) -> BatchStack:
    return {name: table.take(indices[name]) for name, table in tables.items()}


def _list_tables(batch: Batch) -> list[Any]:
    return list({id(selection.table): selection.table for selection in batch.values()}.values())


def _select_input(
    training: TrainingSpec, program: StepProgram, step_count: int
) -> _StreamedInput | _ResidentInput:
    """Uploads the tables if they fit, unless `step_count` steps would stream far fewer bytes."""
    example = training.sample_batch()
    table_bytes = sum(map(count_table_bytes, _list_tables(example)))
    streamed_bytes = step_count * sum(map(count_table_bytes, example.values()))
    if not tuning.is_cpu_backend() and tuning.is_worth_uploading(table_bytes, streamed_bytes):
        required_bytes = table_bytes + program.measure_bytes()
        fits = all(distributed.all_gather(required_bytes <= tuning.get_free_bytes()))
        placement = "stay on the device" if fits else "do not fit on the device, and are streamed"
        log.info(f"{training.name}: {table_bytes / 1e6:,.0f} MB of training data {placement}.")
        if fits:
            return _ResidentInput(program.mesh, example)
    return _StreamedInput(program.mesh)


def iterate_stacks(
    training: TrainingSpec, program: StepProgram, start: int
) -> Iterator[tuple[int, BatchStack]]:
    """Returns the batches of `training` after step `start`, as inputs of `program`.

    Each item is a step count, and that many batches padded to `program.steps_per_dispatch`. No
    stack crosses a checkpoint. Any upload is complete when this returns.
    """
    source = _select_input(training, program, training.steps - start)
    batches = training.iterate_batches(start, training.steps, source.shard)

    def generate_stacks(step: int) -> Iterator[tuple[int, BatchStack]]:
        while True:
            steps_to_checkpoint = training.checkpoint_every - step % training.checkpoint_every
            count = min(program.steps_per_dispatch, steps_to_checkpoint)
            if not (stack := list(itertools.islice(batches, count))):
                return
            padding = stack[-1:] * (program.steps_per_dispatch - len(stack))
            yield len(stack), source.transfer_batches(stack + padding)
            step += len(stack)

    return generate_stacks(start)
