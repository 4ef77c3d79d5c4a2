"""The CPU cores and memory that are available to this process."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

_CGROUP_MEMBERSHIP = Path("/proc/self/cgroup")
_CGROUP_ROOT = Path("/sys/fs/cgroup")


def count_cores() -> int:
    """Returns the number of CPU cores that this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def get_memory_bytes() -> int:
    """Returns the physical memory, or the limit of a container or a Slurm job if that is lower."""
    return min([os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"), *_read_cgroup_limits()])


def _read_cgroup_limits() -> Iterator[int]:
    """Yields the memory limits of this process's cgroup and its ancestors, in version 1 or 2."""
    for line in _CGROUP_MEMBERSHIP.read_text().splitlines() if _CGROUP_MEMBERSHIP.exists() else ():
        _, controllers, name = line.split(":", 2)
        if controllers and "memory" not in controllers.split(","):
            continue
        limit_file = "memory.limit_in_bytes" if controllers else "memory.max"
        cgroup = PurePosixPath(name.lstrip("/"))
        for directory in (cgroup, *cgroup.parents):
            # A container mounts only its own cgroup, and "max" is no limit.
            with contextlib.suppress(OSError, ValueError):
                yield int((_CGROUP_ROOT / controllers / directory / limit_file).read_text())
