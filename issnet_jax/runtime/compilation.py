"""Compiles programs on background threads, before the stage that runs them starts."""

import logging
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import Any

import jax
from jax.stages import Compiled, Lowered

log = logging.getLogger(__name__)

_LOG_THRESHOLD_SECONDS = 2  # a shorter wait is not logged
_MAX_THREADS = 16

_executor = ThreadPoolExecutor(_MAX_THREADS, "compile")
# Lowering holds the GIL. Serializing it avoids delaying the program that is needed first.
_lowering_lock = threading.Lock()


def describe_arrays(tree: Any, sharding: jax.sharding.Sharding | None = None) -> Any:
    """Returns the shape and dtype of each array in `tree`, with `sharding`."""
    return jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=sharding), tree)


def describe_stack(tree: Any, count: int) -> Any:
    """Returns the shapes and dtypes of `count` stacked copies of each array in `tree`."""
    return jax.eval_shape(jax.vmap(lambda x: x, None, axis_size=count), tree)


def compile_async(lower: Callable[[], Lowered]) -> Future[Compiled]:
    """Starts to compile the program that `lower` returns.

    JAX caches the result, so a later call of the same jitted function need not use the future.
    """

    def compile_program() -> Compiled:
        with _lowering_lock:
            lowered = lower()
        return lowered.compile()

    return _executor.submit(compile_program)


def warm_up_async(function: Callable[[], object]) -> None:
    """Calls `function` in the background, so that the compilation cache has its programs."""
    _executor.submit(function)


def wait_for_compilation(name: str, program: Future[Compiled]) -> Compiled:
    """Returns `program` once it is compiled. A noticeable wait is logged under `name`."""
    start = time.monotonic()
    if wait([program], _LOG_THRESHOLD_SECONDS).not_done:
        log.info(f"{name}: compiling...")
        program.result()
        log.info(f"{name}: compiled after {time.monotonic() - start:.0f} s.")
    return program.result()


def measure_program_bytes(program: Compiled) -> int:
    """Returns the memory that a call of `program` occupies on each device."""
    sizes: Any = program.memory_analysis()
    total = sizes.argument_size_in_bytes + sizes.output_size_in_bytes + sizes.temp_size_in_bytes
    return total - sizes.alias_size_in_bytes
