"""Finds the config fields that have no effect on a run."""

from collections.abc import Collection

from ml_collections import ConfigDict

from issnet_jax import registry
from issnet_jax.config.options import list_component_fields

_SOURCE_FIELDS = ("data.source", "data.styles", "data.validation", "data.max_per_class")
_EPISODE_FIELDS = ("n_way", "n_shot", "n_query", "n_episodes", "query_concentration")


def explain_unused_field(field: str, config: ConfigDict, stages: Collection[str]) -> str | None:
    """Returns why `field` of `config` has no effect on a run of `stages`; None if it has one."""
    section, _, name = field.rpartition(".")
    if field == "data.root" and config.data.drawn:
        return "data.drawn is set"
    if field in _SOURCE_FIELDS and not {"teacher", "student"} & set(stages):
        return "this run trains neither a teacher nor a student"
    is_training_field = section in ("teacher", "stylized", "student")
    if is_training_field and "finetune" in stages and config.finetune.model:
        return "finetune.model is set"
    if section == "teacher" and "student" in stages and config.student.teacher:
        return "student.teacher is set"
    if field == "student.width" and config.student.init:
        return "student.init is set"
    if section == "finetune" and "finetune" in stages:
        if name in _EPISODE_FIELDS and config.finetune.episodes_file:
            return "finetune.episodes_file is set"
        owner_methods = [
            method for method in registry.BUILTIN_METHODS if field in list_component_fields(method)
        ]
        if owner_methods and not any(
            field in list_component_fields(method) for method in config.finetune.methods
        ):
            return f"finetune.methods lacks {owner_methods[0]}"
    if section.startswith("extensions.") and "finetune" in stages:
        extension_name = section.removeprefix("extensions.")
        if extension_name not in (*config.finetune.methods, *config.student.objective.split("+")):
            return f"neither finetune.methods nor student.objective has {extension_name}"
    return None
