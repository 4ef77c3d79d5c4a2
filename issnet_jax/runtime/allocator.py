"""Tunes glibc's allocator for programs that allocate the same large temporaries at every step."""

import ctypes
import functools
import mmap
import platform
import threading
import time
from pathlib import Path

from issnet_jax.base.machine import get_memory_bytes

_M_MXFAST, _M_TRIM_THRESHOLD, _M_MMAP_MAX, _M_ARENA_MAX = 1, -1, -4, -8  # from glibc's malloc.h
_MAX_HUGE_PAGE_BYTES = 2**33
_GROWTH_FACTOR, _SLACK_BYTES, _POLL_INTERVAL_SECONDS = 1.1, 2**26, 0.05


@functools.cache
def keep_freed_memory() -> None:
    """Makes malloc reuse freed memory, since page faults on new temporaries slow every CPU step."""
    if platform.libc_ver()[0] != "glibc":
        return
    libc = ctypes.CDLL(None)
    libc.mallopt(_M_MMAP_MAX, 0)
    libc.mallopt(_M_TRIM_THRESHOLD, -1)  # never
    libc.mallopt(_M_ARENA_MAX, 1)
    libc.mallopt(_M_MXFAST, 0)  # so that small freed blocks coalesce with their neighbors

    # Requests huge pages for the heap's next region, which takes no memory until it is used.
    region_bytes = ctypes.c_size_t(min(_MAX_HUGE_PAGE_BYTES, get_memory_bytes() // 4))
    libc.malloc.restype = ctypes.c_void_p
    if start := libc.malloc(region_bytes):
        libc.madvise(
            ctypes.c_void_p(start - start % mmap.PAGESIZE), region_bytes, mmap.MADV_HUGEPAGE
        )
        libc.free(ctypes.c_void_p(start))
    threading.Thread(target=_trim_heap_on_growth, args=(libc, region_bytes), daemon=True).start()


def _trim_heap_on_growth(libc: ctypes.CDLL, top_pad_bytes: ctypes.c_size_t) -> None:
    """Releases the pages of all free blocks to the system whenever the process has grown.

    A freed block can be a few bytes too short for the next aligned one of its size. Without this,
    fragmentation retains up to nine copies of a step's temporaries.
    """
    baseline_bytes = 0
    while True:
        if _read_private_bytes() > _GROWTH_FACTOR * baseline_bytes + _SLACK_BYTES:
            libc.malloc_trim(top_pad_bytes)
            baseline_bytes = _read_private_bytes()
        time.sleep(_POLL_INTERVAL_SECONDS)


def _read_private_bytes() -> int:
    resident_pages, shared_pages = map(int, Path("/proc/self/statm").read_text().split()[1:3])
    return (resident_pages - shared_pages) * mmap.PAGESIZE
