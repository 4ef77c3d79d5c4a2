"""Prepares one case on our side, and a measurement of the device's matmul throughput."""

import os
from collections.abc import Callable
from pathlib import Path

import grain  # noqa: F401  (imported once for all cases, like the other modules)
import jax
import jax.numpy as jnp
import numpy as np

from benchmarks.speed.cases import Case
from benchmarks.speed.ours import adaptation, training
from benchmarks.speed.timing import measure_case, time_call
from issnet_jax import tuning
from issnet_jax.api import load_config
from issnet_jax.commands.flags import parse_overrides
from issnet_jax.config.validation import validate_config
from issnet_jax.runtime.process_settings import tune_process


def prepare_matmul_benchmark(precision: str) -> Callable[[], float]:
    """Returns a function that measures a matmul's FLOP/s in `precision` (on a CPU, float32)."""
    matrix_size, dtype = (1024, "float32") if tuning.is_cpu_backend() else (4096, precision)
    matrix = jnp.asarray(
        np.random.default_rng(0).random((matrix_size, matrix_size), np.float32), dtype
    )
    repetition_count = 1 if tuning.is_cpu_backend() else 20

    def multiply_matrices() -> None:
        for _ in range(repetition_count):
            product = matrix @ matrix
        product.block_until_ready()

    multiply_matrices()
    return lambda: (
        2 * repetition_count * matrix_size**3 / min(time_call(multiply_matrices) for _ in range(10))
    )


def prepare_case(case: Case, directory: Path, overrides: list[str]) -> Callable[[], dict]:
    """Prepares `case` in `directory`, and returns a function that times it and returns its metrics.

    `overrides` are `--config.FIELD=VALUE` flags.
    """
    os.environ["ISSNET_CACHE"] = str(directory / "cache")
    tune_process()
    jax.config.update("jax_enable_compilation_cache", False)
    # The teacher at 64 px has the shape of `small`, as on a laptop. All else is the paper's.
    is_small = case.image_size == 64 and case.kind in ("teacher", "stylize")
    config = load_config("small" if is_small else "paper", parse_overrides(overrides))
    config.teacher.residual = False  # the PyTorch implementation has only the paper's decoder
    validate_config(config)
    config.data.image_size = case.image_size
    precision = tuning.resolve_precision(config.precision)

    name = f"prepare_{case.kind}"
    prepare = getattr(training, name, None) or getattr(adaptation, name)
    prepared, device = prepare(case, config, directory), jax.devices()[0]
    measure_matmul_rate = prepare_matmul_benchmark(precision)

    def measure() -> dict:
        metrics = measure_case(prepared, directory, "ours")
        return metrics | {
            "bytes": (device.memory_stats() or {}).get("peak_bytes_in_use", metrics["bytes"]),
            "exact": tuning.is_cpu_backend() and precision == "float32",
            "library": f"JAX {jax.__version__} on {device.device_kind}, {precision}",
            "matrix_rate": measure_matmul_rate(),
        }

    return measure
