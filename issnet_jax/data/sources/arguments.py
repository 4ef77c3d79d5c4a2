"""Locates a dataset that is an argument of a command or a function, and not a config field."""

import os
from pathlib import Path

from issnet_jax.data.placeholders import resolve_path
from issnet_jax.data.sources.locations import Location, list_search_roots, locate_dataset


def get_default_root() -> str:
    """Returns the default of `data.root`."""
    return os.environ.get("ISSNET_DATA") or "data"


def locate_argument(spec: str, field: str, root: str | Path | None = None) -> Location:
    """Returns the location of `spec`: an existing path, or else a dataset under `root`.

    `root` is by default that of a config, and `field` names the argument in error messages.
    """
    roots = list_search_roots(
        resolve_path(root or get_default_root()), "source", "styles", "targets"
    )
    return locate_dataset(spec, field, [Path(), *roots] if Path(spec).exists() else roots)
