"""Finds and imports the modules of extensions: shipped, in a user's directory, or installed."""

import functools
import importlib
import importlib.metadata
import os
import pkgutil
import sys
from pathlib import Path
from types import ModuleType
from typing import NamedTuple

from issnet_jax import extensions
from issnet_jax.base.errors import UserError

DIRECTORIES_VARIABLE = "ISSNET_EXTENSIONS"
ENTRY_POINT_GROUP = "issnet_jax.extensions"


class Plugin(NamedTuple):
    """A module that can be imported as an extension."""

    module_name: str
    origin: str  # its file or distribution, for error messages
    distribution_version: str = ""


def list_plugin_directories() -> list[str]:
    """Returns `extensions.__path__`, after appending the directories in $ISSNET_EXTENSIONS."""
    for text in filter(None, os.environ.get(DIRECTORIES_VARIABLE, "").split(os.pathsep)):
        directory = os.path.abspath(os.path.expanduser(text))
        if not os.path.isdir(directory):
            raise UserError(f"Invalid {DIRECTORIES_VARIABLE}: {text} is not a directory.")
        if directory not in extensions.__path__:
            extensions.__path__.append(directory)
    # Importlib ignores an item that is not a string, such as a Path.
    extensions.__path__[:] = map(os.fspath, extensions.__path__)
    return list(dict.fromkeys(map(os.path.realpath, extensions.__path__)))


def find_plugins() -> dict[str, list[Plugin]]:
    """Returns the plugins by their sorted names. Several with one name are a conflict."""
    plugins: dict[str, list[Plugin]] = {}
    for directory in list_plugin_directories():
        for _, name, _ in pkgutil.iter_modules([directory]):
            if not name.startswith("_"):
                plugin = Plugin(f"{extensions.__name__}.{name}", str(Path(directory, f"{name}.py")))
                plugins.setdefault(name, []).append(plugin)
    for name, plugin in _list_entry_points():
        plugins.setdefault(name, []).append(plugin)
    return dict(sorted(plugins.items()))


def import_plugin(name: str, candidates: list[Plugin]) -> ModuleType:
    """Returns the module of the extension `name`, which must be the only one of `candidates`."""
    plugin, *others = candidates
    if others:
        raise UserError(
            f"The extension {name} is defined by both {plugin.origin} and {others[0].origin}. "
            "Rename or remove one."
        )
    if plugin.module_name not in sys.modules:
        importlib.invalidate_caches()  # a notebook may have just written the file
    try:
        return importlib.import_module(plugin.module_name)
    except Exception as error:  # the user's own code
        raise UserError(f"{plugin.origin} cannot be imported: {error!r}") from error


@functools.cache
def _list_entry_points() -> list[tuple[str, Plugin]]:
    return [
        (entry.name, Plugin(entry.module, f"{entry.module} of {dist.name}", dist.version))
        for entry in importlib.metadata.entry_points(group=ENTRY_POINT_GROUP)
        if (dist := entry.dist)
    ]
