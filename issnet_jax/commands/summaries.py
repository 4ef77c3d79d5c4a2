"""Prints the job lists, plans and results of `issnet --config`."""

import contextlib
import shlex
import tempfile
from collections.abc import Sequence
from pathlib import Path

from issnet_jax.base.buckets import is_url
from issnet_jax.reporting.terminal import format_results_table
from issnet_jax.runtime import distributed
from issnet_jax.stages.dry_run import describe_actions
from issnet_jax.stages.jobs import Job
from issnet_jax.stages.runner import RunSummary
from issnet_jax.stages.study import REPORT_FILE, add_job_to_errors, write_study_report
from issnet_jax.stages.workloads import estimate_jobs
from issnet_jax.storage.workdir import GRID_FILE, RESULTS_FILE


def print_jobs(jobs: Sequence[Job]) -> None:
    """Prints a table of `jobs`. launch/slurm.sh reads its first two columns."""
    print("job  after  workdir")
    for index, job in enumerate(jobs):
        dependency = "-" if job.dependency_index is None else job.dependency_index
        print(f"{index:<4} {dependency:<6} {job.location}")


def print_dry_run(jobs: dict[int, Job], restart: str | None, *, is_study: bool) -> None:
    """Checks the data of `jobs`, which are listed by index, and prints what each would do.

    `restart` applies to the last one. With `is_study`, an error names its job.
    """
    lines, job_stages = [], []
    for index, job in jobs.items():
        with add_job_to_errors(index) if is_study else contextlib.nullcontext():
            actions = describe_actions(job, restart if index == max(jobs) else None)
        job_stages.append(actions.keys() - {"restart"})
        lines += [str(job.location), *(f"  {stage:<10}{text}" for stage, text in actions.items())]
    with tempfile.TemporaryDirectory() as temporary_directory:
        estimate_jobs(list(jobs.values()), Path(temporary_directory), job_stages)
    print("\n".join(lines))


@distributed.run_on_primary
def print_summary(summary: RunSummary) -> None:
    """Prints the results in `summary`, and the paths of its outputs."""
    location, records, missing_targets, has_grid = summary
    if records:
        chance_levels = sorted({f"{100 / record['n_way']:.0f}%" for record in records})
        print(f"\n{format_results_table(records)}\nChance is {' or '.join(chance_levels)}.\n")
        if missing_targets:
            print(f"Missing:  {', '.join(missing_targets)}")
        print(f"Results:  {location}/{RESULTS_FILE}")
    if has_grid:
        print(f"Pictures: {location}/{GRID_FILE}")
    if not records:
        print(f"Done:     {location}")


@distributed.run_on_primary
def print_paper_comparison(summary: RunSummary) -> None:
    """Prints the report's tables for the run of `summary`, if they include the paper's rows."""
    if is_url(summary.location) or not any(record["published"] for record in summary.records):
        return
    from issnet_jax.reporting.comparison import build_report
    from issnet_jax.reporting.formats import render_markdown
    from issnet_jax.reporting.workdirs import find_workdirs

    report = build_report(find_workdirs([summary.location]))
    if any(group.has_paper_rows for group in report.task_groups):
        print(f"\n{render_markdown(report)}")


@distributed.run_on_primary
def report_study(location: str | Path) -> None:
    """Writes the report of the study in `location`, and prints its tables."""
    if is_url(location):
        print(f"Done. For the report: issnet report {shlex.quote(str(location))}")
        return
    from issnet_jax.reporting.formats import render_markdown  # single jobs do not need it

    report = write_study_report(Path(location))
    print(f"\n{render_markdown(report)}\nReport:   {Path(location, REPORT_FILE)}")
