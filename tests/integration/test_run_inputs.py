"""Validation of a run's inputs before training."""

import json
import shutil

import pytest

from issnet_jax.main import main
from tests.support import inputs
from tests.support.runs import build_arguments, list_modification_times, load_results


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["finetune.methods=finetune", "data.image_size=32"], "data.image_size of 33 or more"),
        (["data.image_size=38"], "needs a multiple of 4"),
        (["finetune.n_shot=1,5"], "needs 8 images per class"),
        (["finetune.model=nowhere.safetensors"], "finetune.model: nowhere.safetensors"),
        (["student.teacher=nowhere"], "nowhere holds no finished teacher"),
    ],
)
def test_invalid_input_of_any_stage_fails_before_training(issnet, tmp_path, overrides, message):
    assert message in issnet(tmp_path, *overrides, status=1)
    assert not (tmp_path / "teacher").exists()


def test_unreadable_files_of_every_dataset_are_listed_before_any_training(
    issnet, tiny_root, tmp_path
):
    root = shutil.copytree(tiny_root, tmp_path / "data")
    corrupt_files = [
        "source/class 1/2.png",
        "styles/warm/class 0/0.png",
        "targets/near/class 2/5.png",
    ]
    for file in corrupt_files:
        (root / file).write_text("no image")
    output = issnet(tmp_path, f"data.root={root}", "finetune.n_episodes=1", status=1)
    assert all(str(root / file) in output for file in corrupt_files)
    assert not (tmp_path / "teacher").exists()


def test_missing_catalog_target_is_recorded_and_evaluated_later(
    issnet, workdir, tiny_root, tmp_path
):
    overrides = [f"finetune.model={workdir}", f"data.root={tmp_path}/data"]
    overrides += [f"data.targets={tiny_root}/targets/far,fish,avv", "finetune.n_shot=1,2"]
    output = issnet(workdir, *overrides)
    assert "Missing:  fish, avv" in output
    assert "Fish4Knowledge from https://" in output
    assert list(json.loads((workdir / "absent.json").read_text())["absent"]) == ["fish", "avv"]

    inputs.write_class_directories(tmp_path / "data/avv")
    fish = inputs.write_class_directories(tmp_path / "data/fish")
    for index in (4, 5):
        (fish / f"class 1/{index}.png").unlink()
    output = issnet(workdir, *overrides)
    assert "Missing" not in output
    assert not (workdir / "absent.json").exists()
    excluded_classes = {
        (result["target"], result["n_shot"]): result["classes_left_out"]
        for result in load_results(workdir)[4:]
    }
    assert excluded_classes == {("fish", 1): {}, ("fish", 2): {"class 1": 4}, ("avv", 1): {}}
    # Under a name that is not in the catalog, a class with too few images is an error.
    assert "class 1 has 4" in issnet(workdir, *overrides, f"data.targets=mine={fish}", status=1)


def test_run_after_prepare_decodes_nothing(issnet, tiny_root, tmp_path, monkeypatch):
    monkeypatch.setenv("ISSNET_CACHE", str(tmp_path / "cache"))
    before = list_modification_times(tiny_root)
    assert main(["prepare", *build_arguments(tiny_root, tmp_path / "run")]) == 0
    monkeypatch.delattr("issnet_jax.data.image_cache.render_image")
    assert not (tmp_path / "run").exists()
    issnet(tmp_path / "run")
    assert list_modification_times(tiny_root) == before
