"""Runs a config in float32 and in bfloat16, and compares their accuracies on the same episodes.

    python -m benchmarks.accuracy.precision DIR [--seeds=N] [--jobs=N] --config=NAME
        [--config.a.b=VALUE ...]

The workdirs go under DIR, and resume. A config that trains does so for each seed and precision.
"""

import argparse
import collections
import itertools
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

from issnet_jax.evaluation.statistics import estimate_mean
from issnet_jax.storage.results import ResultRecord, format_method_label, read_results

PRECISIONS = ("float32", "bfloat16")


def run_config(directory: Path, flags: list[str], precision: str, seed: int) -> list[ResultRecord]:
    """Returns the results of a run with `flags`, `precision` and `seed`, under `directory`."""
    workdir = directory / f"{precision}-{seed}"
    fields = {"precision": precision, "seed": seed, "finetune.episode_seed": 0}
    flags = [*flags, f"--workdir={workdir}", *(f"--config.{k}={v}" for k, v in fields.items())]
    subprocess.run([sys.executable, "-m", "issnet_jax.main", *flags], stdout=sys.stderr, check=True)
    return read_results(workdir / "results.json")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0], allow_abbrev=False)
    parser.add_argument("directory", type=Path)
    parser.add_argument("--seeds", type=int, default=1, help="how many training seeds")
    parser.add_argument("--jobs", type=int, default=1, help="concurrent runs")
    arguments, flags = parser.parse_known_args()
    runs = list(itertools.product(PRECISIONS, range(arguments.seeds)))
    with ThreadPoolExecutor(arguments.jobs) as pool:
        results = list(pool.map(lambda run: run_config(arguments.directory, flags, *run), runs))

    # For each method and shot count, each target's [precisions, seeds, episodes].
    tasks = collections.defaultdict(list)
    for records in zip(*results, strict=True):
        accuracies = np.reshape(
            [record["episodes"] for record in records], (2, arguments.seeds, -1)
        )
        tasks[format_method_label(records[0]), records[0]["n_shot"]].append(accuracies)
    print("| method | shots | float32, by seed | bfloat16, by seed | paired difference |")
    print("|---" * 5 + "|")
    for (method, n_shot), targets in tasks.items():
        means = np.mean([target.mean(-1) for target in targets], 0)
        columns = " | ".join(", ".join(f"{mean:.2f}" for mean in row) for row in means)
        difference = estimate_mean([target[1] - target[0] for target in targets])
        print(f"| {method} | {n_shot} | {columns} | {difference.format_interval(signed=True)} |")


if __name__ == "__main__":
    main()
