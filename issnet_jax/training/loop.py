"""The training loop of every stage."""

import contextlib
import logging
from collections.abc import Callable, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any

import jax
import numpy as np

from issnet_jax.base import signals
from issnet_jax.base.progress import Progress, format_metrics
from issnet_jax.models.layers import Variables
from issnet_jax.runtime import distributed
from issnet_jax.runtime.mesh import SignalPoll, create_data_mesh, replicate_tree
from issnet_jax.steps.state import TrainState
from issnet_jax.storage.checkpoint_paths import CHECKPOINTS_DIRECTORY
from issnet_jax.storage.metrics import MetricsWriter
from issnet_jax.training.input_pipeline import iterate_stacks
from issnet_jax.training.monitor import Monitor
from issnet_jax.training.step_program import StepProgram, TrainingSpec

log = logging.getLogger(__name__)


def run_training(training: TrainingSpec, program: StepProgram | None = None) -> Variables:
    """Runs the steps that the newest checkpoint of `training` lacks, and returns the weights.

    On a signal to any process, all stop after the same step, which is saved. `program` is that of
    `training`, if its compilation was started earlier.
    """
    name, mesh = training.name, create_data_mesh(training.batch_size)
    if mesh.shape["replica"] > 1:
        log.info(
            f"{name}: a batch of {training.batch_size} divides over {mesh.shape['data']} of the "
            f"{mesh.size} devices; the others duplicate their computation."
        )
    poll_signal, constants = SignalPoll(mesh), replicate_tree(training.constants, mesh)
    with contextlib.ExitStack() as exit_stack:
        storage = _TrainingStorage(training.directory, exit_stack)
        state = storage.restore_state(training.create_initial_state)
        start, state = int(state.step), replicate_tree(state, mesh)
        if start:
            log.info(f"{name}: resuming after step {start}.")
        if start == training.steps:
            return jax.device_get(state.variables)
        program = program or StepProgram(training)
        run_steps, step = program.compiled, start
        stacks = iterate_stacks(training, program, start)
        progress = exit_stack.enter_context(Progress(name, training.steps, "step", start))
        monitor = Monitor(name, storage.write_metrics, progress, training.validate_metrics)

        with signals.defer_signals():
            for count, batches in stacks:
                state, metrics = run_steps(state, batches, constants, np.int32(count))
                monitor.queue_metrics(range(step + 1, step + count + 1), metrics)
                step += count
                is_due = step % training.checkpoint_every == 0 or step == training.steps
                stop_signal = poll_signal(signals.get_received_signal())
                if is_due or stop_signal:
                    snapshot = jax.tree.map(np.array, jax.device_get(state))  # a copy, not a view
                    monitor.validate_state(snapshot)
                    if is_due and (scores := training.evaluate(step, snapshot.variables)):
                        storage.write_metrics(step, scores)
                        log.info(f"{name}: step {step}, {format_metrics(scores)}")
                    storage.save_async(snapshot)
                if stop_signal:
                    storage.wait_for_save()
                    log.info(f"{name}: saved after step {step}.")
                    raise signals.StopRequested(stop_signal)
            storage.wait_for_save()
    return jax.device_get(state.variables)


class _TrainingStorage:
    """The checkpoints and metrics in `directory`. Only the primary process writes them."""

    def __init__(self, directory: Path, exit_stack: contextlib.ExitStack) -> None:
        self._directory, self._exit_stack = directory, exit_stack
        self._pending_save: Future[None] | None = None

    def restore_state(self, create_state: Callable[[], TrainState]) -> TrainState:
        """Returns the newest checkpoint, or else `create_state()`, on every process."""
        template = jax.eval_shape(create_state)
        leaves = self._open_storage(template, create_state)
        return jax.tree.unflatten(jax.tree.structure(template), leaves)

    @distributed.run_on_primary
    def _open_storage(
        self, template: TrainState, create_state: Callable[[], TrainState]
    ) -> list[Any]:
        from issnet_jax.storage.checkpoints import Checkpoints  # Orbax is slow to import

        self._checkpoints = Checkpoints(self._directory / CHECKPOINTS_DIRECTORY)
        state = self._checkpoints.restore(template) or create_state()
        writer = MetricsWriter(self._directory, int(state.step))
        self._metrics_writer = self._exit_stack.enter_context(writer)
        self._executor = self._exit_stack.enter_context(ThreadPoolExecutor(1))
        return jax.tree.leaves(state)

    def write_metrics(self, step: int, metrics: Mapping[str, float]) -> None:
        if self._pending_save and self._pending_save.done():
            self._pending_save.result()  # a failed save stops the run now, not at the next one
        if distributed.is_primary():
            self._metrics_writer.write_metrics(step, metrics)

    @distributed.run_on_primary
    def save_async(self, state: TrainState) -> None:
        """Starts to save `state` on a background thread, once the previous save is complete."""
        self.wait_for_save()
        self._metrics_writer.publish_files()
        self._pending_save = self._executor.submit(self._checkpoints.save, state)

    @distributed.run_on_primary
    def wait_for_save(self) -> None:
        if self._pending_save:
            self._pending_save.result()
