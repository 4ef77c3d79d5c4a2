"""Kills one tiny run many times with SIGKILL, and compares it with an uninterrupted run.

    python -m tests.support.soak DIR [--kills=30] [--seed=0]

The kills are distributed over the four stages. Every second one is sent as soon as the stage has a
partially written file; the others are sent at a random delay after it has completed a file.
"""

import argparse
import collections
import json
import os
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np

from issnet_jax.base.files import TEMPORARY_PREFIX
from issnet_jax.base.hashing import compute_digest
from issnet_jax.models.backbone import compute_weights_digest
from issnet_jax.storage.model_loading import open_backbone, open_teacher
from issnet_jax.storage.stage_record import StageRecord
from issnet_jax.storage.stylized_images import SHARD_SIZE
from issnet_jax.storage.workdir import STAGES
from tests.support import inputs
from tests.support.runs import build_arguments

# The subdirectories in which each stage stores its progress.
_OUTPUT_DIRECTORIES = {
    "teacher": ("checkpoints", "classifier/checkpoints"),
    "stylized": (".",),
    "student": ("checkpoints",),
    "finetune": (".",),
}
_RUN_TIMEOUT_SECONDS = 600


class Kill(NamedTuple):
    stage: str
    during_save: bool  # whether it left a partially written file


class Outcome(NamedTuple):
    kills: list[Kill]
    killed: dict
    uninterrupted: dict


def _build_overrides(kills_per_stage: int) -> list[str]:
    """Returns overrides that make each stage long enough for `kills_per_stage` kills."""
    return [
        f"teacher.steps={5 * kills_per_stage + 4}",
        f"teacher.classifier_steps={5 * kills_per_stage + 2}",
        "student.batch_size=128",
        f"finetune.n_episodes={8 * kills_per_stage}",
        "finetune.n_shot=1,2",
        "finetune.methods=prototypes,linear" + ",finetune" * (kills_per_stage > 1),
    ]


def _list_outputs(workdir: Path, stage: str) -> set[Path]:
    directories = [workdir / stage / name for name in _OUTPUT_DIRECTORIES[stage]]
    paths = {path for directory in directories for path in directory.glob("*")}
    return {path for path in paths if not path.name.endswith("stage.json")}


def _select_partial_files(paths: set[Path]) -> set[Path]:
    return {path for path in paths if path.name.startswith(TEMPORARY_PREFIX)}


def _kill_in_stage(
    process: subprocess.Popen, workdir: Path, stage: str, delay: float | None
) -> None:
    initial_outputs = _list_outputs(workdir, stage)
    deadline = time.monotonic() + _RUN_TIMEOUT_SECONDS
    while process.poll() is None and time.monotonic() < deadline:
        new_outputs = _list_outputs(workdir, stage) - initial_outputs
        partial_files = _select_partial_files(new_outputs)
        if partial_files if delay is None else new_outputs - partial_files:
            break
        time.sleep(0.0005)
    time.sleep(delay or 0)
    process.kill()
    if process.wait() > 0:
        raise SystemExit(f"The run failed: see {workdir}.log")


def _compute_output_digests(workdir: Path) -> dict:
    return {
        "teacher": compute_weights_digest(open_teacher(workdir).variables),
        "D_al": compute_digest(*map(np.load, sorted(workdir.glob("stylized/*.npy")))),
        "student": compute_weights_digest(open_backbone(workdir, 0, 0).variables),
        "metrics": compute_digest(
            [path.read_text() for path in sorted(workdir.rglob("metrics.jsonl"))]
        ),
        "results": compute_digest(json.loads((workdir / "results.json").read_text())),
    }


def soak(directory: Path, kill_count: int, seed: int) -> Outcome:
    """Runs in `directory` with `kill_count` kills, whose delays `seed` sets, and without any."""
    rng = np.random.default_rng(seed)
    kill_indices = sorted(range(kill_count), key=lambda index: index % 4)
    kills_per_stage, data_root = -(-kill_count // len(STAGES)), directory / "data"
    inputs.write_benchmark(data_root, source_images=(kills_per_stage + 1) * SHARD_SIZE // 3)

    def start_run(name: str) -> subprocess.Popen:
        flags = build_arguments(data_root, directory / name, *_build_overrides(kills_per_stage))
        with (directory / f"{name}.log").open("a") as log_file:
            return subprocess.Popen(
                [sys.executable, "-m", "issnet_jax.main", *flags],
                env=os.environ | {"ISSNET_CACHE": str(directory / "cache")},
                stdout=log_file,
                stderr=log_file,
            )

    completed_kills, workdir = [], directory / "killed"
    for attempt, kill_index in enumerate(kill_indices):
        process, delay = start_run("killed"), rng.uniform(0, 0.05) if attempt % 2 else None
        _kill_in_stage(process, workdir, STAGES[kill_index % 4], delay)
        if process.returncode:  # 0 if it finished before the kill
            stage = next(
                (name for name in STAGES if not StageRecord(workdir, name).is_finished), "the end"
            )
            completed_kills.append(Kill(stage, any(workdir.rglob(f"{TEMPORARY_PREFIX}*"))))
    for name in ("killed", "uninterrupted"):
        if start_run(name).wait(_RUN_TIMEOUT_SECONDS):
            raise SystemExit(f"The run failed: see {directory / name}.log")
    return Outcome(
        completed_kills,
        _compute_output_digests(workdir),
        _compute_output_digests(directory / "uninterrupted"),
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("directory", type=Path, help="a new directory")
    parser.add_argument("--kills", type=int, default=30)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    result = soak(arguments.directory, arguments.kills, arguments.seed)
    for stage, count in collections.Counter(kill.stage for kill in result.kills).items():
        print(f"{stage}: {count} kills, {result.kills.count(Kill(stage, True))} during a save")
    for name, value in result.killed.items():
        print(f"{name}: {value} against {result.uninterrupted[name]}")
    if result.killed != result.uninterrupted or len(result.kills) < arguments.kills:
        raise SystemExit("The runs differ, or fewer than --kills kills interrupted the run.")
    print("Equal, bit for bit.")


if __name__ == "__main__":
    main()
