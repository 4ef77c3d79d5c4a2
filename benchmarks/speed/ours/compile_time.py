"""Measures the time that JAX spends tracing and compiling."""

import contextlib
import time
from collections.abc import Iterator

import jax


@contextlib.contextmanager
def measure_compile_time() -> Iterator[dict]:
    """Yields a dict whose entry `compile` is set to the block's compilation seconds on exit."""
    intervals, metrics = [], {"compile": 0.0}

    def record_event(event: str, seconds: float, **_: object) -> None:
        if "/compile/" in event:
            intervals.append((time.perf_counter() - seconds, time.perf_counter()))

    jax.monitoring.register_event_duration_secs_listener(record_event)
    yield metrics
    counted_until = 0.0
    for start, end in sorted(intervals):  # they nest, and overlap between threads
        metrics["compile"] += max(end - max(start, counted_until), 0)
        counted_until = max(end, counted_until)
