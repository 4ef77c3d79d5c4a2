"""Loads an extension again after its source files change."""

import contextlib
import importlib
import sys

from issnet_jax import extensions
from issnet_jax.registry import load_component


@contextlib.contextmanager
def create_version_loader(tmp_path, monkeypatch):
    """Yields a function that writes sources, reimports ext/mine.py and returns its version."""
    monkeypatch.setattr(extensions, "__path__", [*extensions.__path__, str(tmp_path / "ext")])
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.syspath_prepend(tmp_path)

    def unload_modules():
        for name, module in list(sys.modules.items()):
            is_candidate = name.startswith((extensions.__name__, "user_library"))
            if is_candidate and str(tmp_path) in repr(module):
                del sys.modules[name]

    def load_version(sources):
        for name, source in sources.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(source)
        unload_modules()
        importlib.invalidate_caches()
        return load_component("mine").version

    yield load_version
    unload_modules()
