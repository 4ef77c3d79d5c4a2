"""Reads `--config`, its `--config.FIELD=VALUE` overrides, and `--workdir`."""

import argparse
from collections.abc import Sequence
from pathlib import Path

from ml_collections import ConfigDict

from issnet_jax.api import load_config
from issnet_jax.base.errors import UserError
from issnet_jax.stages.jobs import resolve_workdir

_OVERRIDE_PREFIX = "--config."


def load_config_and_workdir(arguments: argparse.Namespace) -> tuple[ConfigDict, str | Path]:
    """Returns the config that `arguments` name, and the path or URL of its workdir."""
    config = load_config(arguments.config, parse_overrides(arguments.overrides))
    return config, resolve_workdir(config, arguments.workdir)


def parse_overrides(flags: Sequence[str]) -> dict[str, str | None]:
    """Returns the text of each field in `flags`: `--config.x=V`, `--config.x V` or `--config.x`.

    The value of the last form is None.
    """
    overrides, remaining_flags = {}, list(flags)
    while remaining_flags:
        flag = remaining_flags.pop(0)
        if not flag.startswith(_OVERRIDE_PREFIX):
            raise UserError(f"Unknown argument {flag}. Set a field with --config.FIELD=VALUE.")
        field, equals, text = flag.removeprefix(_OVERRIDE_PREFIX).partition("=")
        has_separate_value = (
            not equals and remaining_flags and not remaining_flags[0].startswith("--")
        )
        overrides[field] = (
            text if equals else remaining_flags.pop(0) if has_separate_value else None
        )
    return overrides
