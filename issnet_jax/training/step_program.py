"""A training run's definition, and the compiled program that runs its steps."""

import dataclasses
import functools
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.stages import Compiled, Lowered

from issnet_jax import tuning
from issnet_jax.data.loaders import Batch, Shard
from issnet_jax.losses import Metrics
from issnet_jax.models.layers import Variables
from issnet_jax.runtime.compilation import (
    compile_async,
    describe_arrays,
    describe_stack,
    measure_program_bytes,
    wait_for_compilation,
)
from issnet_jax.runtime.mesh import create_data_mesh, get_batch_sharding, get_replicated_sharding
from issnet_jax.steps.state import TrainState
from issnet_jax.storage.checkpoint_paths import CHECKPOINTS_DIRECTORY
from issnet_jax.training.monitor import MetricValues

type Step = Callable[[TrainState, Any, Any], tuple[TrainState, Metrics]]


@dataclasses.dataclass(frozen=True)
class TrainingSpec:
    """The definition of a training run.

    Attributes:
        name: Prefixes the run's log messages.
        directory: Receives the checkpoints and metrics.
        create_initial_state: Returns the state at step 0.
        step: Maps a state, a batch and `constants` to the next state and the step's metrics.
        constants: Arrays that are the same at every step.
        iterate_batches: Yields the batches from a start step to a stop step: the given shard of
            each, or unread selections for None. See `iterate_shuffled_batches`.
        batch_size: The length of a batch's shortest array. The other lengths are multiples of it.
        steps: The total step count.
        checkpoint_every: The number of steps between checkpoints.
        evaluate: Returns metrics for a step number and its variables, at each checkpoint.
        validate_metrics: Takes each step's number and metrics, and raises to stop the run.
    """

    name: str
    directory: Path
    create_initial_state: Callable[[], TrainState]
    step: Step
    constants: Any
    iterate_batches: Callable[[int, int, Shard | None], Iterator[Any]]
    batch_size: int
    steps: int
    checkpoint_every: int
    evaluate: Callable[[int, Variables], MetricValues]
    validate_metrics: Callable[[int, MetricValues], None] = lambda step, metrics: None

    @property
    def last_checkpoint(self) -> Path:
        """The directory of the final step's checkpoint."""
        return self.directory / CHECKPOINTS_DIRECTORY / str(self.steps)

    def sample_batch(self) -> Batch:
        """Returns the first batch, unread. Every batch has its shapes, and indexes its tables."""
        (batch,) = self.iterate_batches(0, 1, None)
        return batch


def _run_steps(
    step: Step, state: TrainState, batches: Any, constants: Any, step_count: Array
) -> tuple[TrainState, Metrics]:
    """Applies the first `step_count` of the stacked `batches`, and stacks their metrics.

    The other steps run too, and are discarded: a GPU would wait for the host at every iteration
    of a loop whose length is not constant.
    """
    stack_size = len(jax.tree.leaves(batches)[0])
    if stack_size == 1:  # outside a loop, a CPU runs a network faster
        state, metrics = step(state, jax.tree.map(lambda x: x[0], batches), constants)
        return state, jax.tree.map(lambda x: x[None], metrics)

    def run_step(state: TrainState, inputs: tuple[Any, Array]) -> tuple[TrainState, Metrics]:
        batch, is_active = inputs
        updated, metrics = step(state, batch, constants)
        return jax.tree.map(functools.partial(jnp.where, is_active), updated, state), metrics

    return lax.scan(run_step, state, (batches, jnp.arange(stack_size) < step_count))


class StepProgram:
    """Up to `steps_per_dispatch` steps in one call. Creating it starts its compilation.

    It depends on the step function of `training`, and only on the shapes of its arrays.
    """

    def __init__(self, training: TrainingSpec) -> None:
        self.mesh, self._name = create_data_mesh(training.batch_size), training.name
        batch = {name: selection[:] for name, selection in training.sample_batch().items()}
        self._batch_bytes = sum(x.nbytes for x in batch.values()) // self.mesh.shape["data"]
        self.steps_per_dispatch = min(
            tuning.select_steps_per_dispatch(self._batch_bytes),
            training.checkpoint_every,
            training.steps,
        )

        def lower_program() -> Lowered:
            replicated = get_replicated_sharding(self.mesh)
            stacked = get_batch_sharding(self.mesh, axis=1)
            return jax.jit(
                functools.partial(_run_steps, training.step),
                in_shardings=(replicated, stacked, replicated, replicated),
                out_shardings=replicated,
                donate_argnums=0,
                compiler_options=tuning.COMPILER_OPTIONS,
            ).lower(
                jax.eval_shape(training.create_initial_state),
                describe_stack(batch, self.steps_per_dispatch),
                describe_arrays(training.constants),
                np.int32(0),
            )

        self._future = compile_async(lower_program)

    @functools.cached_property
    def compiled(self) -> Compiled:
        """Takes a state, which it donates, stacked batches, the constants and a step count."""
        return wait_for_compilation(self._name, self._future)

    def measure_bytes(self) -> int:
        """Returns the memory that training needs on a device, with the next stacks in flight."""
        return (
            measure_program_bytes(self.compiled) + 2 * self.steps_per_dispatch * self._batch_bytes
        )
