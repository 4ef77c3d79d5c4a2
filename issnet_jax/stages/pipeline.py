"""Runs a config: selects its stages, validates all their inputs, then executes them."""

import dataclasses
import importlib.metadata
import logging
import platform

import jax

import issnet_jax
from issnet_jax import tuning
from issnet_jax.runtime import distributed
from issnet_jax.stages.dependencies import is_kept_finished, select_stages
from issnet_jax.stages.finetune import FinetuneStage
from issnet_jax.stages.objective import uses_teacher
from issnet_jax.stages.restart import list_config_inputs, list_dataset_inputs, validate_restart
from issnet_jax.stages.run import Run
from issnet_jax.stages.student import StudentStage
from issnet_jax.stages.stylized import StylizedStage
from issnet_jax.stages.teacher import TeacherStage
from issnet_jax.stages.unused_fields import explain_unused_field
from issnet_jax.storage.migrations import CONFIG_FORMAT, VERSIONS_FORMAT
from issnet_jax.storage.records import write_record
from issnet_jax.storage.results import ResultRecord
from issnet_jax.storage.workdir import CONFIG_FILE, VERSIONS_FILE, list_stages_from

log = logging.getLogger(__name__)

_LIBRARIES = ("jax", "jaxlib", "flax", "optax", "orbax-checkpoint", "grain", "numpy", "pillow")


@dataclasses.dataclass
class _Stages:
    teacher: TeacherStage | None = None
    stylized: StylizedStage | None = None
    student: StudentStage | None = None
    finetune: FinetuneStage | None = None


def prepare_run(run: Run) -> None:
    """Validates the inputs of the stages of `run`, decodes their images and fetches weights."""
    _open_stages(run)


def is_stage_up_to_date(run: Run, stage_name: str) -> bool:
    """Returns whether the stage `stage_name` of `run` is finished and matches the config.

    `stage_name` is "teacher", which includes D_al, or "student". Nothing is written to the workdir,
    so other runs may be reading it.

    Raises:
        UserError: The stage was started with another config.
    """
    if not run.get_record("stylized" if stage_name == "teacher" else stage_name).is_finished:
        return False
    run.keep_earlier_teacher()
    stage = TeacherStage(run) if stage_name == "teacher" else StudentStage(run)
    run.data.decode_images()
    return stage.is_up_to_date()


def execute_run(
    run: Run, restart: str | None = None, *, teacher_only: bool = False
) -> list[ResultRecord]:
    """Executes or resumes the stages of `run`, and returns the results if it evaluates.

    `restart` names a stage to discard, with those after it, once all validation has passed.
    With `teacher_only`, the stages after D_al only have their inputs validated.
    """
    run.discarded_stages = discarded_stages = list_stages_from(restart) if restart else ()
    run.keep_earlier_teacher()
    if restart:
        validate_restart(run.location, restart, list_config_inputs(run.config))
    stages = _open_stages(run)
    if restart:
        datasets = [images.dataset for images in run.data.requested_images]
        validate_restart(run.location, restart, list_dataset_inputs(datasets))
    if teacher_only:
        stages.student = stages.finetune = None
    for name, stage in vars(stages).items():
        if stage:
            run.get_record(name).validate_directory()
    if stages.teacher and "teacher" not in discarded_stages:
        stages.teacher.validate_workdir(keeps_stylized="stylized" not in discarded_stages)
    if stages.student and "student" not in discarded_stages:
        stages.student.validate_workdir()
    if stages.finetune and not discarded_stages:
        stages.finetune.validate_workdir()
    for name in reversed(discarded_stages):
        run.get_record(name).discard()
    if stages.teacher and stages.stylized and not run.get_record("teacher").is_finished:
        stages.stylized.validate_disk_space(len(run.data.request_source()))

    if not tuning.is_cpu_backend():  # where training leaves the host's cores idle
        if stages.teacher:
            stages.teacher.precompile()
        if stages.student:
            stages.student.precompile()
    if stages.teacher:
        stages.teacher.execute()
    teacher_outputs = stages.stylized.execute() if stages.stylized else None
    if stages.student:
        stages.student.execute(teacher_outputs)
    _write_run_metadata(run)
    return stages.finetune.execute() if stages.finetune else []


def _open_stages(run: Run) -> _Stages:
    """Returns the stages that `run` executes, with their inputs validated, fastest checks first."""
    config, stages = run.config, _Stages()
    selected_stages = select_stages(run)
    for field in run.overridden_fields:
        if reason := explain_unused_field(field, config, selected_stages):
            log.warning(f"Warning: {field} has no effect, because {reason}.")
    if "teacher" in selected_stages:
        stages.teacher = TeacherStage(run)
        stages.stylized = StylizedStage(run, teacher_location="")
    elif "student" in selected_stages and uses_teacher(config):
        stages.stylized = StylizedStage(run, config.student.teacher)
    if "student" in selected_stages:
        stages.student = StudentStage(run)
    if "finetune" in selected_stages:
        stages.finetune = FinetuneStage(run, is_model_ready=stages.student is None)
    run.data.decode_images()
    if stages.teacher and not is_kept_finished(run, "teacher"):
        stages.teacher.open_vgg()
    return stages


@distributed.run_on_primary
def _write_run_metadata(run: Run) -> None:
    """Writes the config of `run`, the library versions and the devices to its workdir."""
    write_record(run.workdir / CONFIG_FILE, CONFIG_FORMAT, run.config.to_dict())
    versions = {"issnet_jax": issnet_jax.__version__, "python": platform.python_version()}
    versions |= {name: importlib.metadata.version(name) for name in _LIBRARIES}
    devices = [device.device_kind for device in jax.devices()]
    topology = {"devices": devices, "processes": jax.process_count()}
    write_record(run.workdir / VERSIONS_FILE, VERSIONS_FORMAT, versions | topology)
