"""Stored results are reused only for the same code."""

import pytest

from issnet_jax.storage.results import read_results
from tests.support.extension_versions import create_version_loader
from tests.support.runs import load_results


@pytest.fixture
def load_version(tmp_path, monkeypatch):
    with create_version_loader(tmp_path, monkeypatch) as loader:
        yield loader


def test_run_edited_method_replaces_and_archives_earlier_result(issnet, workdir, load_version):
    method_source = """
from issnet_jax.adaptation.prototypes import Prototypes
from . import _helper
class Mine(Prototypes):
    name = "mine"
"""
    versions = []
    for helper_source in ("SIGN = 1", "SIGN = -1"):
        sources = {"ext/mine.py": method_source, "ext/_helper.py": helper_source}
        versions.append(load_version(sources))
        issnet(workdir, "stages=finetune", "data.targets=far", "finetune.methods=mine")
    archived = read_results(workdir / "finetune/results-of-earlier-code.json")
    current = [record for record in load_results(workdir) if record["method"] == "mine"]
    assert [record["settings"]["version"] for record in archived + current] == versions
    assert len(current) == 1
