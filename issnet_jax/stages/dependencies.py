"""Which stages a run executes, from what each needs and what its workdir holds."""

import dataclasses
import logging

from ml_collections import ConfigDict

from issnet_jax.stages.objective import uses_teacher
from issnet_jax.stages.run import Run

log = logging.getLogger(__name__)


def get_input_stage(config: ConfigDict, stage: str) -> str | None:
    """Returns the stage whose output `stage` needs; None if `config` needs or names no other."""
    if stage == "finetune" and not config.finetune.model:
        return "student"
    if stage == "student" and uses_teacher(config) and not config.student.teacher:
        return "teacher"
    return None


def is_kept_finished(run: Run, stage: str) -> bool:
    """Returns whether `stage` is finished in the workdir of `run`, and is not being restarted."""
    return stage not in run.discarded_stages and run.get_record(stage).is_finished


def select_stages(run: Run) -> set[str]:
    """Returns the last of the stages that `run` names, and those that must make its inputs."""
    config = run.config
    stage = next(name for name in ("finetune", "student", "teacher") if name in config.stages)
    selected = {stage}
    while input_stage := get_input_stage(config, stage):
        if input_stage not in config.stages:
            if is_kept_finished(run, input_stage):
                _reuse_finished_stage(run, input_stage)
                break
            log.info(
                f"{run.workdir} has no finished {input_stage}, which {stage} needs, so it is "
                f"trained first: {describe_length(config, input_stage)}. The time left is shown "
                "once it has started."
            )
        selected.add(stage := input_stage)
    return selected


def describe_length(config: ConfigDict, stage: str) -> str:
    """Returns how long `config` trains `stage`, which is the teacher or the student."""
    if stage == "teacher":
        return f"{config.teacher.steps} steps"
    return f"{config.student.epochs:.15g} epochs"


def _reuse_finished_stage(run: Run, stage: str) -> None:
    """Accepts a finished input, unless the config sets one of its fields to another value."""
    # The stage will not run, so a greater length is a mismatch too.
    record = dataclasses.replace(run.get_record(stage), length_field="")
    record.validate_fingerprint(run.get_changed_fields(stage))
    differences = ", ".join(record.list_differences(run.get_fields(stage)))
    note = f" It was trained with other values of {differences}." if differences else ""
    log.info(f"Using the finished {stage} in {run.workdir}.{note}")
