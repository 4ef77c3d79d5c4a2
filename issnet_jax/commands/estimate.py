"""`issnet estimate`: prints the disk space and memory that a run needs on each host."""

import argparse
import math
import tempfile
from pathlib import Path

from issnet_jax.base.errors import UserError
from issnet_jax.commands.flags import load_config_and_workdir
from issnet_jax.stages.jobs import list_required_jobs, plan_jobs
from issnet_jax.stages.requirements import GIB
from issnet_jax.stages.workloads import estimate_jobs


def run_command(arguments: argparse.Namespace) -> None:
    """Prints the requirements of the run in `arguments`, and raises if they exceed its limits."""
    jobs = plan_jobs(*load_config_and_workdir(arguments))
    if arguments.job is not None:
        jobs = [jobs[index] for index in list_required_jobs(jobs, arguments.job)]
    with tempfile.TemporaryDirectory() as temporary_directory:
        requirements = estimate_jobs(jobs, Path(temporary_directory))
    print(requirements.format_table())
    error_messages = []
    for resource, items in requirements._asdict().items():
        required_gib = sum(items.values()) / GIB
        available_gib = vars(arguments)[f"available_{resource}"]
        if required_gib > available_gib:
            error_messages.append(
                f"Each host needs {math.ceil(required_gib)} GiB of {resource}, and has "
                f"{available_gib:g} GiB."
            )
    if error_messages:
        raise UserError(" ".join(error_messages))
