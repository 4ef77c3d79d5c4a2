"""Resolves a model's name or path to a module with its variables and its input size."""

import dataclasses
from pathlib import Path
from typing import Any, NotRequired, TypedDict

import numpy as np

from issnet_jax.base.buckets import fetch_local_copy
from issnet_jax.base.errors import UserError
from issnet_jax.base.hashing import compute_file_digest
from issnet_jax.models.architecture import find_pretrained, import_backbone
from issnet_jax.models.architectures.resnet import infer_resnet
from issnet_jax.models.backbone import ADDED_KEY, Backbone, restore_backbone
from issnet_jax.models.hub import HubWeights, download_weights
from issnet_jax.models.layers import Variables, init_variables
from issnet_jax.models.teacher import ARCHITECTURE_FIELDS, Teacher
from issnet_jax.models.vgg import VGG, import_vgg
from issnet_jax.runtime import distributed
from issnet_jax.storage.checkpoint_paths import fetch_with_checkpoints, is_checkpoint_path
from issnet_jax.storage.saved_classifier import (
    CLASSIFIER_FILE,
    is_saved_classifier,
    read_classifier,
)
from issnet_jax.storage.stage_record import StageRecord
from issnet_jax.storage.student_checkpoints import load_student_checkpoint
from issnet_jax.storage.workdir import STAGE_FILE

# A teacher's fingerprint has only the name of its VGG, so other VGG weights need another name.
HUB_VGGS = {
    "vgg19": HubWeights(
        repository="timm/vgg19.tv_in1k",
        revision="6ee3e2c532177d3b28c99c0eb12b069f160879c7",
        sha256="11aea017b543ff59233749d8f1cf544cda749378f5790d2fedab841fb86b7669",
    ),
    "vgg16": HubWeights(
        repository="timm/vgg16.tv_in1k",
        revision="b8d8aa2dd860af9233c8c67385a8097fd6c35d3f",
        sha256="57b026918159a6bf9faf8405c3a551903768e7138989d9c6224a14227203fad8",
    ),
}
RANDOM_VGG = "random"


@dataclasses.dataclass(frozen=True)
class TrainedTeacher:
    """The finished teacher of `workdir`, with the names of the source's `classes`."""

    workdir: Path
    model: Teacher
    variables: Variables
    classes: list[str]
    accuracy: float  # of C_A on held-out, unstylized source images, in percent


class _TrainingOutput(TypedDict):
    checkpoint: str


class _TeacherShape(TypedDict):
    width: int
    blocks: int
    classifier_width: int
    residual: NotRequired[bool]
    min_contrast: NotRequired[float]


class _TeacherOutput(TypedDict):
    model: _TeacherShape
    classes: list[str]
    held_out_accuracy: float


def is_pretrained(model: str | Path) -> bool:
    """Returns whether `model` is the name of a backbone on the hub, which takes any image size."""
    return isinstance(model, str) and model.lower() in find_pretrained()


def remove_classifier(student: Variables) -> Variables:
    """Returns the backbone's variables in `student`, with those of extensions' losses."""
    variables = {collection: layers["backbone"] for collection, layers in student.items()}
    for collection, layers in student.items():
        for name, loss_variables in layers.get(ADDED_KEY, {}).items():
            variables.setdefault(ADDED_KEY, {}).setdefault(name, {})[collection] = loss_variables
    return variables


def open_backbone(
    model: str | Path, image_size: int, stored_size: int, field: str = "model"
) -> Backbone:
    """Returns the backbone that `model` names.

    Args:
        model: A pretrained backbone's name; or the path or URL of a workdir, a student's
            checkpoint, a saved classifier or a file of weights.
        image_size: The input size in pixels, for a model that records none: a file of weights, or
            a checkpoint that was copied out of its workdir.
        stored_size: The size that images are resized to before cropping, for the same models.
        field: The config field or option that named the model, for error messages.

    Raises:
        UserError: `model` does not exist or cannot be loaded.
    """
    if is_pretrained(model):
        pretrained = find_pretrained()[str(model).lower()]
        module, variables = import_backbone(download_weights(pretrained, field))
        return Backbone(variables, module, pretrained.image_size, pretrained.image_size)
    path = fetch_with_checkpoints(model, ("student/*", CLASSIFIER_FILE))
    # A classifier that was saved into a workdir does not replace its student.
    if is_saved_classifier(path) and not (path / "student" / STAGE_FILE).exists():
        return read_classifier(path).backbone
    if is_checkpoint_path(path):
        student, trained_sizes = load_student_checkpoint(path, f"Invalid {field}={model}")
        variables = remove_classifier(student)
        sizes = trained_sizes or (image_size, stored_size)
        return Backbone(variables, infer_resnet(variables), *sizes)
    if path.is_dir():
        return _open_finished_student(path)
    if not path.exists():
        raise UserError(
            f"{field}: {model} is not a workdir, a checkpoint, a saved classifier, a file of "
            f"weights, or one of the pretrained backbones {', '.join(find_pretrained())}."
        )
    module, variables = import_backbone(path)
    return Backbone(variables, module, image_size, stored_size)


def _open_finished_student(workdir: Path) -> Backbone:
    stage = StageRecord(workdir, "student")
    variables = remove_classifier(_load_final_variables(stage))
    try:
        backbone = restore_backbone(stage.outcome.get("backbone"), variables)
    except ValueError as error:
        raise stage.create_corruption_error(str(error)) from error
    sizes = {"image_size": backbone.image_size, "stored_size": backbone.stored_size}
    _validate_against_fingerprint(stage, "data", sizes)
    return backbone


def _validate_against_fingerprint(stage: StageRecord, section: str, values: dict[str, Any]) -> None:
    """Compares `values`, from the outcome of `stage`, with the config fields of `section`."""
    fingerprint = stage.fingerprint
    for name, value in values.items():
        if fingerprint.get(f"{section}.{name}", value) != value:
            raise stage.create_corruption_error(f"its outcome and fingerprint differ in {name}")


@distributed.run_on_primary
def _load_final_variables(stage: StageRecord) -> Variables:
    from issnet_jax.storage.checkpoints import load_variables  # Orbax is slow to import

    return load_variables(stage.directory / stage.read_outcome(_TrainingOutput)["checkpoint"])


@distributed.run_on_primary
def needs_repair(stage: StageRecord) -> bool:
    """Returns whether `stage` is finished but must resume, as its last checkpoint is corrupt."""
    from issnet_jax.storage.checkpoints import CorruptCheckpointError

    try:
        return stage.is_finished and not _load_final_variables(stage)
    except CorruptCheckpointError:
        return True


def open_teacher(workdir: Path) -> TrainedTeacher:
    """Returns the finished teacher of `workdir`; raises a `UserError` if there is none."""
    stage = StageRecord(workdir, "teacher")
    outcome = stage.read_outcome(_TeacherOutput)
    shape = {key: value for key, value in outcome["model"].items() if key in ARCHITECTURE_FIELDS}
    _validate_against_fingerprint(stage, "teacher", shape)
    model = Teacher(len(outcome["classes"]), **shape)
    return TrainedTeacher(
        workdir,
        model,
        _load_final_variables(stage),
        outcome["classes"],
        outcome["held_out_accuracy"],
    )


def open_vgg(name: str) -> tuple[VGG, Variables]:
    """Returns the VGG `name`: a key of `HUB_VGGS`, a file, or `RANDOM_VGG` (shallow, untrained)."""
    if name == RANDOM_VGG:
        module = VGG(((48,),) * 5)
        return module, init_variables(module, 0, np.zeros((1, 16, 16, 3), np.float32))
    if name in HUB_VGGS:
        return import_vgg(download_weights(HUB_VGGS[name], "teacher.vgg"))
    return import_vgg(fetch_local_copy(name))


def compute_vgg_digest(name: str) -> str | None:
    """Returns a digest of the file `name`, or None if `name` itself identifies the weights."""
    if name in (*HUB_VGGS, RANDOM_VGG):
        return None
    return compute_file_digest(fetch_local_copy(name))[:16]
