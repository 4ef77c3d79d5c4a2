"""Compiles our steps for an H100, and prints each one's kernels and memory traffic.

    make gpu-kernels
    python -m benchmarks.speed.kernels [STEP ...] [--top=N]

The last line is JSON. Nothing runs, so nothing here is a timing.
"""

import argparse
import collections
import json

import jax

from benchmarks.speed.kernels.h100 import compile_step
from benchmarks.speed.kernels.hlo import GROUPED_CONVOLUTION, parse_kernels
from benchmarks.speed.kernels.steps import STEP_BUILDERS


def analyze_step(name: str, top_count: int) -> dict[str, float]:
    """Prints the traffic of step `name` and its `top_count` largest kernels; returns the totals."""
    step = STEP_BUILDERS[name]()
    kernels = parse_kernels(compile_step(step.function, *step.arguments))
    scale, megabytes = 1e-6 / step.unit_count, collections.Counter()
    for kernel in kernels:
        megabytes[kernel.category] += scale * kernel.byte_count
    grouped_count = sum(kernel.category == GROUPED_CONVOLUTION for kernel in kernels)
    print(
        f"{name}: {len(kernels)} kernels, {grouped_count} grouped convolutions, "
        f"{megabytes.total():,.0f} MB for {step.unit}"
    )
    print("  " + ", ".join(f"{category} {size:,.0f}" for category, size in megabytes.most_common()))
    for kernel in sorted(kernels, key=lambda kernel: -kernel.byte_count)[:top_count]:
        print(f"  {scale * kernel.byte_count:8.1f} MB  {kernel.name:36} {kernel.source[-70:]}")
    totals = {"megabytes": round(megabytes.total()), "grouped_convolutions": grouped_count}
    return totals | {"kernels": len(kernels)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0], allow_abbrev=False)
    parser.add_argument("steps", nargs="*", choices=STEP_BUILDERS, help="by default, all")
    parser.add_argument("--top", type=int, default=5, help="how many kernels to list for a step")
    arguments = parser.parse_args()
    jax.config.update("jax_platforms", "cpu")
    names = arguments.steps or STEP_BUILDERS
    print(json.dumps({name: analyze_step(name, arguments.top) for name in names}))


if __name__ == "__main__":
    main()
