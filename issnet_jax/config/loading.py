"""Loads a config file, and overrides its fields."""

import inspect
import runpy
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict

from issnet_jax.base.errors import UserError
from issnet_jax.config.validation import VARIANTS_FIELD, find_field_specs


def run_config_file(path: Path, variant: str | None = None) -> ConfigDict:
    """Returns the config from `get_config` in the Python file `path`, which is given `variant`."""
    arguments = [] if variant is None else [variant]
    try:
        get_config = runpy.run_path(str(path))["get_config"]
        if arguments and not inspect.signature(get_config).parameters:
            raise UserError(f"The config {path.stem} has no variants. Leave out :{variant}.")
        config = get_config(*arguments)
    except UserError:
        raise
    except Exception as error:  # the user's own code
        raise UserError(f"{path}: get_config() failed: {error!r}") from error
    if not isinstance(config, ConfigDict):
        raise UserError(f"{path}: get_config() must return a ConfigDict, not {config!r:.40}.")
    config.name = config.name or "-".join([path.stem, *arguments])
    return config


def apply_overrides(config: ConfigDict, overrides: Mapping[str, Any]) -> None:
    """Sets fields of `config` from `overrides`, which has values or strings by dotted name.

    None is the value of a flag that was given without one, and sets a boolean field to true.
    """
    if VARIANTS_FIELD in overrides and "study" in config:
        raise UserError(f"{VARIANTS_FIELD} holds functions, so only a config file can set it.")
    for spec in find_field_specs(config, list(overrides)):
        value, section = overrides[spec.name], config
        if value is None and not isinstance(spec.default, bool):
            raise UserError(f"{spec.name} needs a value.")
        for name in spec.name.split(".")[:-1]:
            if name not in section:  # an extension that was added after the config was created
                section[name] = ConfigDict()
            section = section[name]
        section[spec.key] = spec.convert_value(True if value is None else value)
