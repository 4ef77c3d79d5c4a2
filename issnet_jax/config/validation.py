"""Rejects a config's unknown fields, invalid values and conflicts before anything runs."""

from collections.abc import Iterator
from pathlib import Path

from ml_collections import ConfigDict

from issnet_jax import registry
from issnet_jax.base.buckets import is_url
from issnet_jax.base.errors import UserError, round_to_multiple, suggest_name
from issnet_jax.base.fields import FieldSpec, list_fields
from issnet_jax.config.options import list_component_fields
from issnet_jax.config.schema import Config, StudyConfig
from issnet_jax.config.values import flatten_config, get_stored_size
from issnet_jax.storage.model_loading import HUB_VGGS, RANDOM_VGG

VARIANTS_FIELD = "study.variants"


def find_field_specs(config: ConfigDict, names: list[str]) -> list[FieldSpec]:
    """Returns the declaration of each of `names`, which `config` must be able to have."""
    specs = list_fields(Config) | (list_fields(StudyConfig, "study.") if "study" in config else {})
    extension_names = {name.split(".")[1] for name in names if name.startswith("extensions.")}
    for extension_name in sorted({*extension_names, *config.get("extensions", ())}):
        specs |= list_component_fields(extension_name)
    for name in names:
        if name not in specs:
            raise UserError(f"There is no config field {name}. {suggest_name(name, specs)}")
    return [specs[name] for name in names]


def validate_fields(config: ConfigDict) -> None:
    """Raises a `UserError` for an unknown field of `config`, or an invalid value."""
    values = flatten_config(config)
    values.pop(VARIANTS_FIELD, None)
    for spec in find_field_specs(config, list(values)):
        spec.validate_value(values[spec.name])


def validate_config(config: ConfigDict) -> None:
    """Raises a `UserError` if a field of `config` is invalid, or conflicts with another."""
    validate_fields(config)
    for conflict in _find_conflicts(config):
        raise UserError(conflict)


def _find_conflicts(config: ConfigDict) -> Iterator[str]:
    student = config.student
    if (stored_size := get_stored_size(config)) < config.data.image_size:
        yield (
            f"Invalid data.stored_size={stored_size}: expected at least data.image_size, "
            f"{config.data.image_size}."
        )
    if student.bsr_closed_form and student.bsr_top_k:
        yield "student.bsr_top_k needs the SVD, so student.bsr_closed_form must be false."
    if student.batch_size % student.stylized_every:
        yield (
            f"Invalid student.batch_size={student.batch_size}: expected a multiple of "
            "student.stylized_every. Try "
            f"{round_to_multiple(student.batch_size, student.stylized_every)}."
        )
    if student.plain_copies and student.stylized:
        yield "student.plain_copies replaces D_al, so student.stylized must be false."
    is_episodic = any(
        loss.episodic for loss in registry.get_loss_classes(student.objective).values()
    )
    if is_episodic and student.batch_size <= student.n_way * student.n_shot:
        yield (
            f"Invalid student.batch_size={student.batch_size}: expected more than student.n_way "
            f"times student.n_shot, {student.n_way * student.n_shot}."
        )
    if "student" in config.stages and "finetune" in config.stages and not config.finetune.model:
        for name in config.finetune.methods:
            loss = registry.get_method_class(name).needs
            if loss not in ("", *student.objective.split("+")):
                yield f"The method {name} needs {loss} in student.objective."
    vgg = config.teacher.vgg
    if vgg == RANDOM_VGG and not config.data.drawn:
        yield f"Invalid teacher.vgg={vgg}: it needs data.drawn. Use vgg19 or vgg16."
    if not (vgg in (*HUB_VGGS, RANDOM_VGG) or is_url(vgg) or Path(vgg).expanduser().is_file()):
        hint = suggest_name(vgg, HUB_VGGS)
        yield f"Invalid teacher.vgg={vgg}: it is neither vgg19, vgg16 nor a file. {hint}"
