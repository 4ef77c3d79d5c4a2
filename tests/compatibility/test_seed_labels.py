"""Seed labels are part of the stored format: changing one changes episodes, splits or weights.

The expected values were computed by commit 251ae7d. Add an entry for a new label; never edit one.
"""

import ast
import functools
import importlib
from pathlib import Path

import pytest

import issnet_jax

FUNCTION_NAMES = ("derive_seed", "derive_rng")

# label: (the function that receives it, derive_seed(0, label), derive_seed(7, label, 3),
# derive_rng(0, label).integers(2**31))
EXPECTED_LABELS = {
    "batch": ("derive_rng", 1706067600, 1652822579, 1703589981),
    "classifier": ("derive_seed", 1892026462, 1022049352, 127553591),
    "collapse": ("derive_rng", 1577552198, 662742432, 42342296),  # first used after 251ae7d
    "drawn": ("derive_rng", 2046351274, 247321167, 363821078),
    "episode": ("derive_rng", 236383062, 614456041, 1590261959),
    "fit": ("derive_seed", 755774286, 313251713, 499096838),
    "folds": ("derive_rng", 1805201842, 295927860, 1042135906),
    "grid": ("derive_rng", 2121498418, 2026175368, 1862847958),
    "held out": ("derive_rng", 1894468937, 2065623726, 456168258),
    "held-out styles": ("derive_rng", 1770683525, 10800627, 1450081563),
    "order": ("derive_seed", 2081703338, 1871716907, 216480760),
    "student": ("derive_seed", 332915909, 1707895312, 925517607),
    "stylized": ("derive_rng", 1887107677, 2036180466, 2082981127),
    "teacher": ("derive_seed", 1525303238, 1845260960, 1454889626),
}


@functools.cache
def parse_modules():
    """Returns the AST of each module of the package that mentions a function, by module name."""
    package_directory = Path(issnet_jax.__file__).parent
    trees = {}
    for path in package_directory.rglob("*.py"):
        source = path.read_text(encoding="utf-8")
        if any(name in source for name in FUNCTION_NAMES):
            parts = path.relative_to(package_directory.parent).with_suffix("").parts
            trees[".".join(parts).removesuffix(".__init__")] = ast.parse(source)
    return trees


def import_function(name):
    """Imports the function `name` from the single module that defines it."""
    (module_name,) = (
        module_name
        for module_name, tree in parse_modules().items()
        if any(isinstance(node, ast.FunctionDef) and node.name == name for node in tree.body)
    )
    return getattr(importlib.import_module(module_name), name)


def find_labels():
    """Yields (label, function name) for each string literal passed to one of `FUNCTION_NAMES`."""
    for tree in parse_modules().values():
        for node in ast.walk(tree):
            if not isinstance(node, ast.Call):
                continue
            name = ast.unparse(node.func).rpartition(".")[2]
            if name in FUNCTION_NAMES:
                for argument in node.args[1:]:
                    if isinstance(argument, ast.Constant) and isinstance(argument.value, str):
                        yield argument.value, name


def test_seed_labels_in_source_match_pinned_labels():
    expected = {(label, name) for label, (name, *_) in EXPECTED_LABELS.items()}
    assert set(find_labels()) == expected


@pytest.mark.parametrize("label", EXPECTED_LABELS)
def test_derive_seed_pinned_label_returns_released_value(label):
    derive_seed = import_function("derive_seed")
    assert (derive_seed(0, label), derive_seed(7, label, 3)) == EXPECTED_LABELS[label][1:3]


@pytest.mark.parametrize("label", EXPECTED_LABELS)
def test_derive_rng_pinned_label_generates_released_value(label):
    assert import_function("derive_rng")(0, label).integers(2**31) == EXPECTED_LABELS[label][3]


def test_derive_seed_task_or_loss_name_returns_released_value():
    """Two calls have no literal label: one passes (target, n_way, n_shot), one a loss's name."""
    derive_seed = import_function("derive_seed")
    assert derive_seed(0, ("far", 2, 1), 3) == 694205594
    assert derive_seed(0, "relationnet") == 1219963118
