"""Logs a training run's metrics and progress, and detects divergence."""

import math
from collections.abc import Callable, Mapping

import jax
import numpy as np

from issnet_jax.base.errors import UserError
from issnet_jax.base.progress import Progress
from issnet_jax.losses import Metrics
from issnet_jax.steps.state import TrainState

MetricValues = dict[str, float]
_LOG_INTERVAL_STEPS = 25


class Monitor:
    """Reads metrics one dispatch late, so that the device never waits for the host.

    Args:
        name: Prefixes error messages.
        write_metrics: Takes a step number, and the mean metrics since its previous call.
        progress: Advanced by each step whose metrics are read.
        validate_metrics: Takes each step's number and metrics, and raises to stop the run.
    """

    def __init__(
        self,
        name: str,
        write_metrics: Callable[[int, Mapping[str, float]], None],
        progress: Progress,
        validate_metrics: Callable[[int, MetricValues], None],
    ) -> None:
        self._name, self._write_metrics, self._progress = name, write_metrics, progress
        self._validate_metrics = validate_metrics
        self._pending: tuple[range, Metrics] = range(0), {}
        self._window: list[MetricValues] = []
        self._displayed: MetricValues = {}

    def queue_metrics(self, steps: range, metrics: Metrics) -> None:
        """Queues a dispatch's `metrics`, which have an element for each step number in `steps`."""
        self._read_pending()
        self._pending = steps, metrics

    def validate_state(self, state: TrainState) -> None:
        """Writes all pending metrics, and raises a `UserError` if `state` is not finite."""
        self._read_pending()
        if not all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(state)):
            raise self._create_divergence_error(int(state.step), "a weight or the optimizer state")
        self._flush_window(int(state.step))

    def _read_pending(self) -> None:
        (steps, metrics), self._pending = self._pending, (range(0), {})
        columns = {name: values.tolist() for name, values in jax.device_get(metrics).items()}
        for index, step in enumerate(steps):
            scalars = {name: values[index] for name, values in columns.items()}
            non_finite = [name for name, value in scalars.items() if not math.isfinite(value)]
            if non_finite:
                raise self._create_divergence_error(step, " and ".join(non_finite))
            self._validate_metrics(step, scalars)
            self._window.append(scalars)
            if step % _LOG_INTERVAL_STEPS == 0 or step == self._progress.total:
                self._flush_window(step)
        if steps:
            self._progress.advance(len(steps), self._displayed)

    def _flush_window(self, step: int) -> None:
        if self._window:
            names = self._window[0]
            means = {name: float(np.mean([row[name] for row in self._window])) for name in names}
            self._write_metrics(step, means)
            self._displayed = {name: means[name] for name in ("loss", "accuracy") if name in means}
            self._window.clear()

    def _create_divergence_error(self, step: int, quantity: str) -> UserError:
        return UserError(
            f"{self._name}: {quantity} became non-finite at step {step}. Earlier checkpoints are "
            "kept. Try a lower learning rate."
        )
