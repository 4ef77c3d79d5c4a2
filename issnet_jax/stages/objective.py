"""Builds the terms of the student's loss from `student.objective` and the related fields."""

import dataclasses
from typing import Any

from ml_collections import ConfigDict

from issnet_jax.base.fields import build_options
from issnet_jax.config.options import get_option_values, list_option_fields
from issnet_jax.losses import StudentObjective
from issnet_jax.registry import PAPER_TERMS, get_loss_classes
from issnet_jax.steps.added_losses import AddedLosses


def build_objective(config: ConfigDict) -> StudentObjective:
    """Returns the paper's terms of the loss that `config` selects."""
    term_flags = {term: term in config.student.objective.split("+") for term in PAPER_TERMS}
    field_names = [f.name for f in dataclasses.fields(StudentObjective) if f.name not in term_flags]
    return StudentObjective(**term_flags, **{name: config.student[name] for name in field_names})


def build_added_losses(config: ConfigDict) -> AddedLosses:
    """Returns the extensions' terms of the loss that `config` selects, with their options."""
    losses = {}
    for name, loss_class in get_loss_classes(config.student.objective).items():
        values = get_option_values(config, name, loss_class.Options)
        options = build_options(loss_class.Options, values, f"The loss {name}")
        losses[name] = loss_class() if options is None else loss_class(options=options)
    return AddedLosses(losses, config.student.n_way, config.student.n_shot)


def select_loss_options(config: ConfigDict, *, defaults: bool = False) -> dict[str, Any]:
    """Returns the options of the losses in `config` by dotted name, or else their `defaults`."""
    return {
        field: spec.default if defaults else config.get(field, spec.default)
        for name, loss_class in get_loss_classes(config.student.objective).items()
        for field, spec in list_option_fields(name, loss_class.Options).items()
    }


def uses_teacher(config: ConfigDict) -> bool:
    """Returns whether the student of `config` needs D_al or the teacher's logits."""
    return config.student.stylized or build_objective(config).kl
