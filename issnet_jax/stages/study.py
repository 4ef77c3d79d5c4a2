"""Runs a study's jobs, and writes its report."""

import contextlib
import logging
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from issnet_jax.base.buckets import fetch_local_copy, is_url
from issnet_jax.base.errors import UserError
from issnet_jax.base.files import write_atomically
from issnet_jax.reporting.report_file import is_report_file
from issnet_jax.runtime import distributed
from issnet_jax.stages.jobs import Job
from issnet_jax.stages.pipeline import is_stage_up_to_date
from issnet_jax.stages.run import Run
from issnet_jax.stages.runner import RunSummary, run_job
from issnet_jax.storage.ownership import validate_workdir_ownership

if TYPE_CHECKING:
    from issnet_jax.reporting.comparison import Report

log = logging.getLogger(__name__)

REPORT_FILE = "report.html"


def run_study(jobs: list[Job], location: str | Path) -> Iterator[RunSummary]:
    """Runs all `jobs` of the study in `location`, and yields the summary of each."""
    if not is_url(location):
        _validate_study_ownership(jobs, Path(location))
    for index in range(len(jobs)):
        yield _run_job_at(jobs, index)


def run_study_job(jobs: list[Job], index: int, restart: str | None = None) -> Iterator[RunSummary]:
    """Runs the one of `jobs` at `index`, after any unfinished job that it needs.

    It yields the summary of each. `restart` names a stage of that job to discard. Other jobs may
    run at the same time.
    """
    if (dependency_index := jobs[index].dependency_index) is not None and not _has_job_finished(
        jobs, dependency_index
    ):
        log.info(f"Job {index} needs job {dependency_index}, which is run first.")
        yield from run_study_job(jobs, dependency_index)
    yield _run_job_at(jobs, index, restart)


def write_study_report(directory: Path) -> "Report":
    """Writes the HTML report of the study in `directory` there, and returns its content."""
    # Matplotlib is slow to import, and single jobs do not need it.
    from issnet_jax.reporting.comparison import build_report
    from issnet_jax.reporting.html_report import render_html_report
    from issnet_jax.reporting.workdirs import find_workdirs

    report = build_report(find_workdirs([directory]))
    _validate_report_ownership(directory / REPORT_FILE)
    with write_atomically(directory / REPORT_FILE) as temporary_path:
        temporary_path.write_text(render_html_report(report), encoding="utf-8", errors="replace")
    return report


@distributed.run_on_primary
def _validate_study_ownership(jobs: list[Job], directory: Path) -> None:
    """Raises a `UserError` if any job, or the report, would overwrite a user's file."""
    _validate_report_ownership(directory / REPORT_FILE)
    for job in jobs:
        validate_workdir_ownership(Path(job.location))


def _validate_report_ownership(path: Path) -> None:
    if path.exists() and path.stat().st_size and not is_report_file(path):
        raise UserError(
            f"The study would overwrite {path}, which issnet did not write. Move it, or use "
            "another --workdir."
        )


def _run_job_at(jobs: list[Job], index: int, restart: str | None = None) -> RunSummary:
    log.info(f"Job {index}, of 0 to {len(jobs) - 1}: {jobs[index].location}")
    with add_job_to_errors(index):
        return run_job(jobs[index], restart)


def _has_job_finished(jobs: list[Job], index: int) -> bool:
    job = jobs[index]
    try:
        workdir = fetch_local_copy(job.location, ("*stage.json", "results.json", "drawn/*"))
    except UserError:  # not started. A bucket error is reported when the job runs
        return False
    with add_job_to_errors(index):
        return is_stage_up_to_date(Run(job.config, workdir), job.trained_stage)


@contextlib.contextmanager
def add_job_to_errors(index: int) -> Iterator[None]:
    """Names the job at `index` in any `UserError` that the block raises."""
    try:
        yield
    except UserError as error:
        hint = f" That flag also needs --job={index}." if "--restart=" in str(error) else ""
        raise UserError(f"Job {index}: {error}{hint}") from error
