"""Runs one job in its workdir, with the workdir's lock and log file."""

import contextlib
import logging
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from issnet_jax.base.errors import UserError
from issnet_jax.base.files import publish_path
from issnet_jax.base.logs import log_to_file
from issnet_jax.config.values import flatten_config
from issnet_jax.runtime import distributed
from issnet_jax.stages.jobs import Job
from issnet_jax.stages.pipeline import execute_run
from issnet_jax.stages.run import Run
from issnet_jax.storage.missing_targets import read_missing_targets
from issnet_jax.storage.results import ResultRecord
from issnet_jax.storage.workdir import GRID_FILE, LOG_FILE
from issnet_jax.storage.workdir_lock import lock_workdir

log = logging.getLogger(__name__)


class RunSummary(NamedTuple):
    """The outputs of a finished job."""

    location: str | Path
    records: list[ResultRecord]
    missing_targets: list[str]
    has_grid: bool  # in this process's copy of the workdir


def run_job(
    job: Job, restart: str | None = None, overridden_fields: Sequence[str] = ()
) -> RunSummary:
    """Runs or resumes `job`.

    Args:
        job: The config and its workdir.
        restart: A stage to discard first, with those after it.
        overridden_fields: Fields that flags have set. Those without effect get a warning.
    """
    host_specific_fields = {"data.root": None}  # each host may keep the data elsewhere
    distributed.validate_consistent(
        flatten_config(job.config) | host_specific_fields | {"--restart": restart}
    )
    with lock_workdir(job.location) as workdir, _write_log(workdir / LOG_FILE):
        run = Run(job.config, workdir, job.location, job.model_name)
        run.overridden_fields = overridden_fields
        records = execute_run(run, restart, teacher_only=job.trained_stage == "teacher")
        missing_targets = (
            distributed.run_on_primary(read_missing_targets)(workdir) if records else {}
        )
        return RunSummary(
            job.location, records, list(missing_targets), (workdir / GRID_FILE).exists()
        )


@contextlib.contextmanager
def _write_log(path: Path) -> Iterator[None]:
    if not distributed.is_primary():
        yield
        return
    try:
        with log_to_file(path):
            try:
                yield
            except (UserError, OSError) as error:
                log.debug(f"Stopped: {error}")  # only for the file; the caller reports the error
                raise
    finally:
        publish_path(path)
