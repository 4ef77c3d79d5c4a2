"""Measures a case in a new process, and reports the result. Depends only on NumPy."""

import dataclasses
import json
import multiprocessing
import resource
import sys
import time
import traceback
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np

from benchmarks.speed.cases import CASES, Case

# Repetitions continue up to each count, until its timeout in seconds.
_REPETITION_LIMITS = {2: 6.0, 3: 2.0, 25: 0.7}
# A shorter first repetition is discarded, since the allocator is still warming up.
_WARM_UP_THRESHOLD_SECONDS = 0.9

# A blocking call, and the weight that converts its duration to seconds per unit of work.
TimedCall = tuple[Callable[[], object], float]
# Prepares a case in a directory, and returns a function that times it and returns its metrics.
PrepareFunction = Callable[[Case, Path], Callable[[], dict]]
_pending_measurements: list[Callable[[], dict]] = []


@dataclasses.dataclass
class PreparedCase:
    """A case that has run once, which produced `outputs`, and can now be timed."""

    outputs: dict[str, np.ndarray]  # results that every side must agree on
    timed_calls: list[TimedCall]
    metrics: dict = dataclasses.field(default_factory=dict)
    calls_without_input: list[TimedCall] | None = None  # `timed_calls` on a constant batch


def time_call(call: Callable[[], object]) -> float:
    """Returns the duration of `call()` in seconds."""
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def time_repetitions(timed_calls: list[TimedCall]) -> list[float]:
    """Runs `timed_calls` repeatedly, and returns each repetition's seconds per unit of work."""

    def time_once() -> float:
        return sum(weight * time_call(call) for call, weight in timed_calls)

    start, seconds = time.perf_counter(), [time_once()]
    if time.perf_counter() - start < _WARM_UP_THRESHOLD_SECONDS:
        start, seconds = time.perf_counter(), []
    while any(
        len(seconds) < count and time.perf_counter() - start < timeout
        for count, timeout in _REPETITION_LIMITS.items()
    ):
        seconds.append(time_once())
    return seconds


def measure_case(prepared: PreparedCase, directory: Path, side: str) -> dict:
    """Returns the metrics of `prepared`, and saves its outputs in `directory` for `side`."""
    np.savez(directory / f"outputs-{side}.npz", **prepared.outputs)
    seconds = time_repetitions(prepared.timed_calls)
    if prepared.calls_without_input:
        prepared.metrics["input_wait_fraction"] = max(
            1 - np.median(time_repetitions(prepared.calls_without_input)) / np.median(seconds), 0
        )
    peak_rss = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return {
        "seconds": seconds,
        "bytes": peak_rss * (1 if sys.platform == "darwin" else 1024),
    } | prepared.metrics


def serve_requests(preloaded_module: str, prepare: PrepareFunction) -> None:
    """Serves requests from standard input, each in a new process.

    A JSON line `[case index, directory]` calls `prepare`, and the next line starts the timing. Each
    line gets a one-line response, which is null after a failure. `preloaded_module` is imported
    once for all cases.
    """
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload([preloaded_module])
    for line in sys.stdin:
        index, directory = json.loads(line)
        with ProcessPoolExecutor(1, context) as executor:
            future = executor.submit(_prepare_in_worker, prepare, CASES[index], Path(directory))
            if not future.exception():
                print("true", flush=True)
                sys.stdin.readline()
                future = executor.submit(_measure_in_worker)
            if error := future.exception():
                traceback.print_exception(error)
        print(json.dumps(None if error else future.result()), flush=True)


def _prepare_in_worker(prepare: PrepareFunction, case: Case, directory: Path) -> None:
    sys.stdout = sys.stderr  # stdout is reserved for the responses
    _pending_measurements.append(prepare(case, directory))


def _measure_in_worker() -> dict:
    return _pending_measurements.pop()()
