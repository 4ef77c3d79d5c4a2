"""The version of an extension changes with its code, and with the user's modules it imports."""

import ast

import pytest

from issnet_jax.base.hashing import compute_digest
from issnet_jax.registry import load_component
from tests.support.extension_versions import create_version_loader


@pytest.fixture
def load_version(tmp_path, monkeypatch):
    with create_version_loader(tmp_path, monkeypatch) as loader:
        yield loader


@pytest.mark.parametrize(
    ("statement", "helper_path"),
    [
        ("from issnet_jax.extensions._helper import SIGN", "ext/_helper.py"),
        ("from . import _helper", "ext/_helper.py"),
        ("from ._package import SIGN", "ext/_package/inner.py"),
        ("import user_library", "user_library.py"),
        ("def score():\n    from user_library.nested import inner", "user_library/nested/inner.py"),
    ],
)
def test_version_edited_imported_module_changes(load_version, statement, helper_path):
    sources = {"ext/mine.py": statement, "ext/_package/__init__.py": "from .inner import SIGN"}
    version = load_version(sources | {helper_path: "SIGN = 1"})
    assert load_version({helper_path: "SIGN = 1  # a comment", "ext/_other.py": ""}) == version
    assert load_version({helper_path: "SIGN = -1"}) != version


def test_version_without_user_imports_is_digest_of_file(load_version):
    source = "import json, numpy\nfrom issnet_jax.adaptation.prototypes import class_means"
    assert load_version({"ext/mine.py": source}) == compute_digest(ast.dump(ast.parse(source)))


def test_version_explicit_constant_overrides_digests(load_version):
    version = load_version({"ext/mine.py": "from . import base", "ext/base.py": "VERSION = 1"})
    assert load_version({"ext/base.py": "VERSION = 1\nSIGN = -1"}) == version
    assert load_version({"ext/base.py": "VERSION = 2"}) != version
    assert load_version({"ext/mine.py": "from . import base\nVERSION = 7"}) == "7"


def test_version_edit_during_run_is_that_of_loaded_code(load_version, tmp_path):
    version = load_version({"ext/mine.py": "SIGN = 1"})
    (tmp_path / "ext/mine.py").write_text("SIGN = -1")
    assert load_component("mine").version == version
