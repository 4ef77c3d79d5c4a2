"""Configs: their schema, loading and validation. The files in configs/ start from `defaults`."""

import dataclasses
from collections.abc import Callable

from ml_collections import ConfigDict

from issnet_jax.config.options import create_extensions_section
from issnet_jax.config.schema import Config, StudyConfig


def defaults() -> ConfigDict:
    """Returns a config with the paper's values, and the default options of every extension."""
    return ConfigDict(dataclasses.asdict(Config()) | {"extensions": create_extensions_section()})


def study_section(variants: dict[str, Callable[[ConfigDict], None]]) -> ConfigDict:
    """Returns the section `study`, which makes a study of the config that it is assigned to.

    `variants` holds a function for each name, which changes a copy of that config.
    """
    # A nested ConfigDict would sort the variants.
    return ConfigDict(
        dataclasses.asdict(StudyConfig()) | {"variants": variants}, convert_dict=False
    )
