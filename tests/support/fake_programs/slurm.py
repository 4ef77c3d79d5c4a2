"""Fakes of Slurm's commands that follow its source and manual pages, version 27.05.

A submitted job runs at once, and again after each requeue. Each of its nodes runs one task.
"""

import contextlib
import itertools
import os
import shutil
import signal
import subprocess
from pathlib import Path

from fake_programs.process import parse_flags, run_program

ROOT = Path(os.environ["FAKE_ROOT"])
REQUEUED, STEP_GROUPS = ROOT / "requeued", ROOT / "step-groups"


def run_job(command, environment):
    for restart_count in itertools.count():
        restarts = {"SLURM_RESTART_COUNT": str(restart_count)} if restart_count else {}
        status = subprocess.call(command, env=os.environ | environment | restarts)
        if not REQUEUED.exists():
            (ROOT / "job-status").write_text(str(status))
            return
        REQUEUED.unlink()


def run_sbatch(words):
    script_index = next(index for index, word in enumerate(words) if not word.startswith("--"))
    flags, _ = parse_flags(
        words[:script_index],
        optional="job-name nodes cpus-per-task time ntasks-per-node requeue open-mode signal "
        "gpus-per-node partition account mem parsable array dependency kill-on-invalid-dep",
    )
    command = [shutil.copy(words[script_index], ROOT / "spooled"), *words[script_index + 1 :]]
    environment = {
        "SLURM_JOB_ID": "7",
        "SLURM_CPUS_PER_TASK": flags["cpus-per-task"],
        "SLURM_JOB_NUM_NODES": flags["nodes"],
    }
    if "array" not in flags:
        return run_job(command, environment)
    task_ids = flags["array"].split(",")
    print(f"10{task_ids[0]};cluster")
    for task_id in task_ids:
        array = {"SLURM_ARRAY_JOB_ID": f"10{task_ids[0]}", "SLURM_ARRAY_TASK_ID": task_id}
        run_job(command, environment | array)


def run_srun(words):
    """Returns 128 plus the highest signal that ended a task, or else the highest exit status."""
    command_index = next(index for index, word in enumerate(words) if not word.startswith("--"))
    parse_flags(words[:command_index], optional="cpus-per-task kill-on-bad-exit")
    (ROOT / "parent-pid").write_text(str(os.getppid()))
    tasks = [
        subprocess.Popen(
            words[command_index:], env=os.environ | {"FAKE_WORKER": str(index)}, process_group=0
        )
        for index in range(int(os.environ["SLURM_JOB_NUM_NODES"]))
    ]
    STEP_GROUPS.write_text(" ".join(str(task.pid) for task in tasks))
    statuses = [task.wait() for task in tasks]
    STEP_GROUPS.unlink()
    return 128 - min(statuses) if min(statuses) < 0 else max(statuses)


def run_scancel(words):
    """Signals every process of the step, and not the batch script."""
    flags, _ = parse_flags(words, "signal")
    for group in STEP_GROUPS.read_text().split():
        with contextlib.suppress(ProcessLookupError):
            os.killpg(int(group), signal.Signals[f"SIG{flags['signal']}"])


def run_scontrol(words):
    assert words[0] == "requeue"
    REQUEUED.touch()


if __name__ == "__main__":
    run_program(
        {"sbatch": run_sbatch, "srun": run_srun, "scancel": run_scancel, "scontrol": run_scontrol}
    )
