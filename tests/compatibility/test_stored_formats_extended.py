"""Files that commit 251ae7d wrote must open unchanged. Never regenerate the archive: add one.

The archive holds synthetic images and tiny networks, with paths relative to its root:

    classifiers/      `best` and `best-transductive` on vit.safetensors; `finetune` and
                      `nearest` on the students in runs/
    runs/muon         a student trained with Muon, with the checkpoints of steps 4 and 5
    runs/study        a finished study with the variants `kl+bsr`, `relationnet` and `tuned`
    runs/extension    a workdir that uses user_extensions/, the examples of docs/extending.md
    configs/          the config file of each directory in runs/
    expected.json     the probabilities, features and results that 251ae7d computed

Logs, TensorBoard events and report.html are omitted. The path in each of Orbax's commit_success.txt
files was made relative, and its entry in checksums.json was updated to match.
"""

import hashlib
import json
import shutil
import sys
import tarfile
from pathlib import Path

import jax
import numpy as np
import pytest
from flax import traverse_util
from numpy.testing import assert_allclose

import issnet_jax.extensions
from issnet_jax import FewShotClassifier, load_backbone
from issnet_jax.main import main

ARCHIVE_PATH = Path(__file__).parent / "stored/format-1-extended.tar.xz"
STUDENT_WORKDIRS = (
    "runs/muon",
    "runs/extension",
    "runs/study/seed-0/kl+bsr",
    "runs/study/seed-0/relationnet",
)
# A training step, a stylized image or a scored episode writes at least one of these files.
OUTPUT_PATTERNS = ("checkpoints/**/*", "metrics.jsonl", "stylized/*.npy", "scores-*.json")


@pytest.fixture
def expected(tmp_path, monkeypatch):
    """Extracts the archive into the working directory, and yields its expected.json."""
    with tarfile.open(ARCHIVE_PATH) as archive:
        archive.extractall(tmp_path, filter="data")
    monkeypatch.chdir(tmp_path)
    # configs/extension.py appends a relative path, whose finder caches the working directory.
    monkeypatch.setattr(issnet_jax.extensions, "__path__", list(issnet_jax.extensions.__path__))
    yield json.loads(Path("expected.json").read_text())
    sys.path_importer_cache.pop("user_extensions", None)
    for name in ("nearest", "consistency"):
        sys.modules.pop(f"issnet_jax.extensions.{name}", None)
        vars(issnet_jax.extensions).pop(name, None)


def run_config(name, *flags):
    assert main([f"--config=configs/{name}.py", f"--workdir=runs/{name}", *flags]) == 0


def snapshot_outputs(directory):
    """Returns the mtime and bytes of each file under `directory` that matches `OUTPUT_PATTERNS`."""
    return {
        path: (path.stat().st_mtime_ns, path.read_bytes())
        for pattern in OUTPUT_PATTERNS
        for path in directory.rglob(pattern)
        if path.is_file()
    }


def assert_contains(actual, expected):
    """Asserts that two JSON values are equal, except for keys that only `actual` has."""
    if isinstance(expected, dict):
        for key, value in expected.items():
            assert_contains(actual[key], value)
    elif isinstance(expected, list):
        for actual_item, expected_item in zip(actual, expected, strict=True):
            assert_contains(actual_item, expected_item)
    else:
        assert actual == expected


def assert_probabilities(classifier, name, expected):
    # A relative tolerance, because most probabilities are close to 0.
    probabilities = classifier.predict_proba(expected["queries"])
    assert_allclose(probabilities, expected["probabilities"][name], rtol=2e-3, atol=1e-6)


def assert_features(workdir, expected):
    features = load_backbone(workdir, cache=False).embed(expected["queries"])
    assert_allclose(features, expected["features"][workdir], atol=1e-4)


@pytest.mark.parametrize("name", ["best", "best-transductive", "finetune", "nearest"])
def test_classifier_load_stored_file_returns_stored_probabilities(expected, name):
    issnet_jax.extensions.__path__.append("user_extensions")
    assert_probabilities(FewShotClassifier.load(f"classifiers/{name}"), name, expected)


def test_classifier_fit_stored_extension_weights_returns_stored_probabilities(expected):
    workdir, support = "runs/study/seed-0/relationnet", expected["support"]
    classifier = FewShotClassifier(workdir, "relationnet", folds=0, cache=False)
    classifier.fit(support, [Path(path).parent.name for path in support])
    assert_probabilities(classifier, "relationnet", expected)


def test_load_backbone_stored_extension_weights_match_stored_digests(expected):
    added = load_backbone("runs/study/seed-0/relationnet").variables["added"]
    digests = {
        name: hashlib.sha256(np.asarray(weights).tobytes()).hexdigest()
        for name, weights in traverse_util.flatten_dict(added, sep="/").items()
    }
    assert digests == expected["added_sha256"]


@pytest.mark.parametrize("workdir", STUDENT_WORKDIRS)
def test_load_backbone_stored_workdir_returns_stored_features(expected, workdir):
    assert_features(workdir, expected)


@pytest.mark.parametrize("name", ["muon", "study", "extension"])
def test_main_finished_run_keeps_outputs_and_results(expected, name):
    directory = Path("runs", name)
    before = snapshot_outputs(directory)
    run_config(name)
    after = snapshot_outputs(directory)
    assert [path for path in before | after if before.get(path) != after.get(path)] == []
    results = {str(path): json.loads(path.read_text()) for path in directory.rglob("results*.json")}
    assert results.keys() == expected["results"][name].keys()
    assert_contains(results, expected["results"][name])


def test_main_muon_newest_checkpoint_removed_trains_to_same_weights(expected):
    checkpoint_directory = Path("runs/muon/student/checkpoints")
    expected_variables = load_backbone("runs/muon").variables
    shutil.rmtree(checkpoint_directory / "5")
    before = snapshot_outputs(checkpoint_directory.parent)
    run_config("muon", "--config.stages=student")

    # Training from step 0 would rewrite checkpoint 4 and not read the stored optimizer state.
    after = snapshot_outputs(checkpoint_directory.parent)
    assert all(after.get(path) == before[path] for path in before if "checkpoints" in path.parts)
    assert (checkpoint_directory / "5").is_dir()
    variables = load_backbone("runs/muon").variables
    jax.tree.map(lambda a, b: assert_allclose(a, b, atol=1e-5), variables, expected_variables)
    assert_features("runs/muon", expected)
