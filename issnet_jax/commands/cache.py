"""`issnet cache`: prints the disk usage of $ISSNET_CACHE, and optionally prunes it."""

import argparse
from collections.abc import Sequence

from issnet_jax.base.files import get_cache_directory
from issnet_jax.storage.cache_usage import CacheUsage, measure_cache, prune_cache


def run_command(arguments: argparse.Namespace) -> None:
    """Prints the contents of the cache, or with `arguments.prune` what pruning it freed."""
    print(f"Cache directory: {get_cache_directory()} ($ISSNET_CACHE)")
    if not arguments.prune:
        usages = measure_cache()
        print(_format_table(usages, "total") if usages else "The cache is empty.")
        return
    freed, skipped = prune_cache()
    print(_format_table(freed, "total freed") if freed else "Nothing was freed.")
    for usage, reason in skipped:
        print(f"Skipped {_format_label(usage)}: {reason}.")
    print(
        f"The cache now uses {_format_bytes(sum(usage.byte_count for usage in measure_cache()))}."
    )


def _format_table(usages: Sequence[CacheUsage], total_label: str) -> str:
    rows = [(usage.byte_count, _format_label(usage)) for usage in usages]
    rows.append((sum(usage.byte_count for usage in usages), total_label))
    return "\n".join(f"{_format_bytes(byte_count):>9}  {label}" for byte_count, label in rows)


def _format_label(usage: CacheUsage) -> str:
    return f"{usage.category}: {usage.name}" if usage.name else usage.category


def _format_bytes(byte_count: int) -> str:
    for unit, unit_bytes in (("TB", 1e12), ("GB", 1e9), ("MB", 1e6)):
        if byte_count >= unit_bytes:
            return f"{byte_count / unit_bytes:.1f} {unit}"
    return f"{byte_count / 1e3:.1f} kB"
