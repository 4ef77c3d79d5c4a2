"""Digests of Python source files, and of the user's modules that a file imports."""

import ast
import importlib.machinery
import importlib.util
import sys
from collections.abc import Iterator
from importlib.machinery import ModuleSpec
from pathlib import Path

from issnet_jax.base.hashing import compute_digest, compute_file_digest

_INSTALL_DIRECTORIES = {"site-packages", "dist-packages"}


def compute_source_digest(path: Path) -> str:
    """Returns a digest of the syntax tree of `path`, so without comments and formatting."""
    tree = _parse_source(path)
    return compute_digest(ast.dump(tree)) if tree else compute_file_digest(path)


def compute_import_digests(spec: ModuleSpec, package: str) -> dict[str, str]:
    """Returns a digest of each user module that `spec` imports, directly or not, by its name.

    It follows import statements and runs no code. User modules are those in `package`, and those
    of any other top-level package that is neither in the standard library nor installed. A public
    module of `package` that assigns `VERSION` counts by that value alone.
    """
    digests: dict[str, str] = {}
    visited, pending = {spec.name}, [(spec.name, spec)]
    while pending:
        for name in _list_imported_names(*pending.pop()):
            if name in visited:
                continue
            visited.add(name)
            if not (imported := _find_user_module(name, package)) or not imported.has_location:
                continue
            path, (parent, _, leaf) = Path(str(imported.origin)), name.rpartition(".")
            if parent == package and not leaf.startswith("_") and (version := _find_version(path)):
                digests[name] = version
            else:
                digests[name] = compute_source_digest(path)
                pending.append((name, imported))
    return digests


def _parse_source(path: Path) -> ast.Module | None:
    """Returns None for a compiled module, or for one with a syntax error."""
    try:
        return ast.parse(path.read_bytes())
    except (SyntaxError, ValueError):
        return None


def _find_version(path: Path) -> str | None:
    tree = _parse_source(path)
    for node in tree.body if tree else ():
        if isinstance(node, ast.Assign) and ast.unparse(node.targets[0]) == "VERSION":
            return ast.unparse(node.value)
    return None


def _list_imported_names(module_name: str, spec: ModuleSpec) -> Iterator[str]:
    """Yields absolute names with their parent packages. Some name attributes and not modules."""
    tree = _parse_source(Path(str(spec.origin)))
    parts = module_name.split(".")
    if spec.submodule_search_locations is not None:
        parts.append("__init__")
    for node in ast.walk(tree) if tree else ():
        if isinstance(node, ast.Import | ast.ImportFrom):
            prefix = []
            if isinstance(node, ast.ImportFrom):
                prefix = parts[: -node.level] + (node.module.split(".") if node.module else [])
            for alias in node.names:
                path = [*prefix, *alias.name.split(".")]
                yield from (".".join(path[: index + 1]) for index in range(len(path)))


def _find_user_module(name: str, package: str) -> ModuleSpec | None:
    parent, _, leaf = name.rpartition(".")
    if parent == package:
        search_path = list(sys.modules[package].__path__)
    elif parent:
        parent_spec = _find_user_module(parent, package)
        search_path = list(parent_spec.submodule_search_locations or ()) if parent_spec else []
    else:
        return None if name == package.partition(".")[0] else _find_top_level_module(name)
    return importlib.machinery.PathFinder.find_spec(leaf, search_path)


def _find_top_level_module(name: str) -> ModuleSpec | None:
    if name in sys.stdlib_module_names or name == "__main__":
        return None
    try:
        spec = importlib.util.find_spec(name)
    except (ImportError, ValueError):
        return None
    if spec is None:
        return None
    locations = [spec.origin or "", *(spec.submodule_search_locations or ())]
    is_installed = any(_INSTALL_DIRECTORIES & set(Path(location).parts) for location in locations)
    return None if is_installed else spec
