"""The config fields that hold the options of methods and losses."""

import dataclasses
import functools
import logging
from typing import Any

from ml_collections import ConfigDict

from issnet_jax import registry
from issnet_jax.base.errors import UserError
from issnet_jax.base.fields import FieldSpec, list_fields
from issnet_jax.config.schema import FinetuneConfig

log = logging.getLogger(__name__)


def get_options_section(name: str, options_class: type) -> str:
    """Returns the dotted name of the section with `options_class`, of the component `name`."""
    return "finetune" if issubclass(FinetuneConfig, options_class) else f"extensions.{name}"


def list_option_fields(name: str, options_class: type | None) -> dict[str, FieldSpec]:
    """Returns the config fields of `options_class`, which belongs to the component `name`."""
    if options_class is None:
        return {}
    return list_fields(options_class, f"{get_options_section(name, options_class)}.")


def list_component_fields(name: str) -> dict[str, FieldSpec]:
    """Returns the config fields of the method and the loss that are registered as `name`."""
    component = registry.load_component(name)
    method_fields = list_option_fields(name, component.method.Options if component.method else None)
    return method_fields | list_option_fields(
        name, component.loss.Options if component.loss else None
    )


def get_option_values(config: ConfigDict, name: str, options_class: type | None) -> dict[str, Any]:
    """Returns the values that `config` has for `options_class`, of the component `name`."""
    if options_class is None:
        return {}
    section = config.get(get_options_section(name, options_class), {})
    return {f.name: section[f.name] for f in dataclasses.fields(options_class) if f.name in section}


def create_extensions_section() -> dict[str, dict[str, Any]]:
    """Returns the default options of each extension that has any, by its name."""
    section: dict[str, dict[str, Any]] = {}
    for name in registry.list_names():
        try:
            specs = list_component_fields(name)
        except UserError as error:  # it stops only the runs that use it
            _warn_once(f"Warning: {error}")
            continue
        for field, spec in specs.items():
            if field.startswith("extensions."):
                section.setdefault(name, {})[spec.key] = spec.default
    return section


@functools.cache
def _warn_once(message: str) -> None:
    log.warning(message)
