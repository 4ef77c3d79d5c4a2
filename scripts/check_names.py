"""Measures the function names and the docstrings of Python packages.

    python scripts/check_names.py [--list] PATH ...

It fails if under 65% of the function names are a verb and a noun, or if a public function has a
parameter that its docstring does not name. The fraction is over all functions but Python's special
methods and tests, so properties, mathematical functions and library hooks count against it.
"""

import argparse
import ast
import re
import sys
from collections.abc import Iterator
from pathlib import Path

MIN_VERB_NOUN_FRACTION = 0.65
VERBS_FILE = Path(__file__).with_name("verbs.txt")


def is_verb_noun(name: str, verbs: set[str]) -> bool:
    """Returns whether `name` has several words, and starts with one of `verbs`."""
    first, *others = name.strip("_").split("_")
    return first in verbs and bool(others)


def list_public_functions(module: ast.Module) -> Iterator[tuple[ast.FunctionDef, str]]:
    """Yields each public function and method of `module`, with its documentation."""
    for node in module.body:
        if isinstance(node, ast.FunctionDef) and not node.name.startswith("_"):
            yield node, ast.get_docstring(node) or ""
        elif isinstance(node, ast.ClassDef) and not node.name.startswith("_"):
            for method in (child for child in node.body if isinstance(child, ast.FunctionDef)):
                docstring = ast.get_docstring(method) or ""
                if method.name in ("__init__", "__call__"):
                    yield method, f"{ast.get_docstring(node)}\n{docstring}"
                elif not method.name.startswith("_"):
                    yield method, docstring


def find_undocumented_parameters(function: ast.FunctionDef, docstring: str) -> list[str]:
    """Returns the parameters of `function` that are neither in backticks nor an item of `Args`."""
    names = [node.arg for node in ast.walk(function.args) if isinstance(node, ast.arg)]
    return [
        name
        for name in names
        if name not in ("self", "cls")
        and not re.search(rf"`\**{name}\b[^`]*`|^\s+\**{name}:", docstring, re.MULTILINE)
    ]


def main() -> int:
    """Prints the figures for the paths on the command line, and returns the exit status."""
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("paths", nargs="+", type=Path)
    parser.add_argument("--list", action="store_true", help="print the other function names")
    arguments = parser.parse_args()
    verbs = set(VERBS_FILE.read_text().split())
    name_count = verb_noun_count = public_count = undocumented_count = 0
    for path in sorted(
        f for p in arguments.paths for f in (p.rglob("*.py") if p.is_dir() else [p])
    ):
        module = ast.parse(path.read_bytes())
        for node in ast.walk(module):
            if isinstance(node, ast.FunctionDef) and not node.name.startswith(("__", "test_")):
                name_count += 1
                if is_verb_noun(node.name, verbs):
                    verb_noun_count += 1
                elif arguments.list:
                    print(f"{path}:{node.lineno}: {node.name}")
        for function, docstring in list_public_functions(module):
            public_count += 1
            if missing := find_undocumented_parameters(function, docstring):
                undocumented_count += 1
                print(f"{path}:{function.lineno}: {function.name} does not document {missing}")
    fraction = verb_noun_count / max(name_count, 1)
    print(f"{verb_noun_count} of {name_count} function names are a verb and a noun: {fraction:.0%}")
    print(f"{public_count - undocumented_count} of {public_count} public functions are documented")
    return int(fraction < MIN_VERB_NOUN_FRACTION or undocumented_count > 0)


if __name__ == "__main__":
    sys.exit(main())
