"""Files of earlier releases must load completely. Never regenerate an archive: add one.

Each holds a tiny workdir with its data, a saved classifier for each method, and what that release
computed from them.
"""

import json
import re
import tarfile
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

from issnet_jax import FewShotClassifier, load_backbone
from issnet_jax.main import main
from issnet_jax.reporting.terminal import format_results_table
from issnet_jax.storage.results import read_results
from tests.support.paths import DOCS_DIRECTORY
from tests.support.runs import build_arguments, load_results

TEST_DIRECTORY = Path(__file__).parent


@pytest.fixture(params=[TEST_DIRECTORY / "stored/format-1.tar.xz"], ids=lambda path: path.name)
def expected(request, tmp_path, monkeypatch):
    with tarfile.open(request.param) as archive:
        archive.extractall(tmp_path, filter="data")
    monkeypatch.chdir(tmp_path)
    return json.loads(Path("expected.json").read_text())


def list_images():
    return sorted(Path("data/targets/far").glob("*/*.png"))


def test_stored_checkpoint_gives_same_features(expected):
    assert_allclose(
        load_backbone("workdir").embed(list_images()[:2]), expected["features"], atol=1e-4
    )


def test_stored_classifiers_give_same_probabilities(expected):
    for method in expected.keys() - {"features"}:
        probabilities = FewShotClassifier.load(method).predict_proba(list_images()[2::6])
        assert_allclose(probabilities, expected[method], atol=1e-3)


def test_stored_workdir_is_up_to_date(expected, capsys):
    stored_records = load_results(Path("workdir"))
    assert "91.67 ± 14.15" in format_results_table(read_results(Path("workdir/results.json")))
    methods = "finetune.methods=prototypes,linear"
    assert main(build_arguments("data", "workdir", "data.targets=far", methods)) == 0
    output = capsys.readouterr().err
    assert (output.count("already done"), "episodes, done" in output) == (3, False)
    for stored, current in zip(stored_records, load_results(Path("workdir")), strict=True):
        assert current | stored == current  # later releases may add fields


def test_stored_results_are_reported(expected):
    assert main(["report", "workdir", "--out=report.md", "--out=report.html"]) == 0
    assert "91.67 ± 14.15" in Path("report.md").read_text()


def test_stored_optimizer_state_resumes_to_same_weights(expected, capsys):
    Path("workdir/student/checkpoints/5").rename("lost")
    assert main(build_arguments("data", "workdir", "stages=student")) == 0
    assert "resuming after step 4" in capsys.readouterr().err
    assert_allclose(
        load_backbone("workdir").embed(list_images()[:2]), expected["features"], atol=1e-4
    )


def test_documented_restore_snippets_agree_on_old_and_new_checkpoints(expected, finished):
    page = (DOCS_DIRECTORY / "checkpoints.md").read_text()
    for workdir in ("workdir", finished):
        namespace = {}
        for snippet in re.findall(r"```python\n(.*?)```", page, re.S):
            exec(snippet.replace("runs/small", str(workdir)), namespace)
        from_package, from_orbax = (
            namespace["backbone"].variables["params"],
            namespace["variables"]["params"]["backbone"],
        )
        assert np.array_equal(from_package["stem"]["kernel"], from_orbax["stem"]["kernel"])
