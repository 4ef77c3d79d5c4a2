"""Process-wide performance settings, which an application may change and a library must not."""

import contextlib
import os
import re
import warnings
from pathlib import Path
from typing import Any

import jax
import scipy.linalg  # noqa: F401  (loads the BLAS that JAX uses, so that it can be limited)
from threadpoolctl import threadpool_limits

from issnet_jax.base.files import get_cache_directory
from issnet_jax.runtime import distributed
from issnet_jax.runtime.allocator import keep_freed_memory

_MAX_CACHE_BYTES = 2**30
_CACHE_WARNING = "Error (reading|writing) persistent compilation cache"


def tune_process() -> None:
    """Tunes malloc, enables the compilation cache and limits BLAS to one thread, as `issnet` does.

    Call it before JAX's first computation. An already configured compilation cache is kept.
    """
    keep_freed_memory()
    threadpool_limits(1, "blas")  # after each small SVD its threads would spin on XLA's cores
    # Only the primary would fill its cache, and GPUs that compile jointly would then wait for it.
    if jax.config.values["jax_compilation_cache_dir"] or distributed.get_process_count() > 1:
        return
    if directory := _create_private_directory():
        jax.config.update("jax_compilation_cache_dir", str(directory))
        jax.config.update("jax_compilation_cache_max_size", _MAX_CACHE_BYTES)
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.1)
        _clear_cache_on_corruption(directory)


def _create_private_directory() -> Path | None:
    """Returns the cache directory, or None if other users can write there: its files are code."""
    directory = get_cache_directory().absolute() / f"compiled-{os.getuid()}"
    with contextlib.suppress(OSError):
        directory.mkdir(0o700, parents=True, exist_ok=True)
        status = directory.lstat()
        if status.st_uid == os.getuid() and not status.st_mode & 0o022:
            return directory
    return None


def _clear_cache_on_corruption(directory: Path) -> None:
    """Clears `directory` when JAX warns of an entry that a killed process left truncated.

    JAX recompiles the program, but never replaces the entry.
    """
    show_warning = warnings.showwarning

    def handle_warning(message: Warning | str, *arguments: Any, **keywords: Any) -> None:
        if not re.match(_CACHE_WARNING, str(message)):
            return show_warning(message, *arguments, **keywords)
        for entry in directory.glob("*-cache"):
            with contextlib.suppress(OSError):
                entry.unlink()

    warnings.filterwarnings("always", _CACHE_WARNING)
    warnings.showwarning = handle_warning
