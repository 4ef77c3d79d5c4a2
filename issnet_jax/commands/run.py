"""`issnet --config=...`: runs a config's stages, or a study's jobs."""

import argparse
import json

from issnet_jax.base.errors import UserError
from issnet_jax.base.logs import silence_logging
from issnet_jax.commands.flags import load_config_and_workdir, parse_overrides
from issnet_jax.commands.summaries import (
    print_dry_run,
    print_jobs,
    print_paper_comparison,
    print_summary,
    report_study,
)
from issnet_jax.config.values import export_config
from issnet_jax.configs import split_config_name
from issnet_jax.runtime import distributed
from issnet_jax.runtime.process_settings import tune_process
from issnet_jax.stages.jobs import list_required_jobs, plan_jobs
from issnet_jax.stages.restart import list_config_inputs, validate_restart
from issnet_jax.stages.runner import run_job
from issnet_jax.stages.study import run_study, run_study_job


def run_command(arguments: argparse.Namespace) -> None:
    """Runs the config that `arguments` name, or only prints its fields, jobs or plan."""
    config, location = load_config_and_workdir(arguments)
    jobs, is_study, job_index = plan_jobs(config, location), "study" in config, arguments.job
    _validate_job_flags(arguments, is_study)
    job_indices = range(len(jobs)) if job_index is None else list_required_jobs(jobs, job_index)
    if arguments.print_config:
        selected_config = config if job_index is None else jobs[job_index].config
        return print(json.dumps(export_config(selected_config), indent=2))
    if arguments.jobs:
        return print_jobs(jobs)
    if arguments.restart:
        job, (config_path, _) = jobs[job_indices[-1]], split_config_name(arguments.config)
        inputs = [("--config", config_path), *list_config_inputs(job.config)]
        validate_restart(job.location, arguments.restart, inputs)
    if arguments.dry_run:
        return print_dry_run(
            {i: jobs[i] for i in job_indices}, arguments.restart, is_study=is_study
        )
    _join_processes(arguments)
    tune_process()
    with distributed.synchronize_exit():
        if not is_study:
            overridden_fields = list(parse_overrides(arguments.overrides))
            summary = run_job(jobs[0], arguments.restart, overridden_fields)
            print_summary(summary)
            print_paper_comparison(summary)
        elif job_index is None:
            for summary in run_study(jobs, location):
                print_summary(summary)
            report_study(location)
        else:
            for summary in run_study_job(jobs, job_index, arguments.restart):
                print_summary(summary)


def _validate_job_flags(arguments: argparse.Namespace, is_study: bool) -> None:
    if not is_study and (arguments.jobs or arguments.job is not None):
        raise UserError(f"--jobs and --job are for a study, which {arguments.config} is not.")
    if is_study and arguments.restart and arguments.job is None:
        raise UserError("In a study, --restart applies to one job. Select it with --job.")


def _join_processes(arguments: argparse.Namespace) -> None:
    manual_flags = arguments.coordinator, arguments.processes, arguments.process
    if manual_flags != (None, None, None):
        if None in manual_flags or arguments.distributed:
            raise UserError(
                "Specify either all of --coordinator, --processes and --process, or --distributed."
            )
        if not 0 <= arguments.process < arguments.processes:
            raise UserError(
                f"Invalid --process={arguments.process}: expected 0 to "
                f"{max(arguments.processes - 1, 0)}."
            )
    if arguments.distributed or arguments.coordinator:
        distributed.join_processes(arguments.distributed, *manual_flags)
    if not distributed.is_primary():
        silence_logging()
