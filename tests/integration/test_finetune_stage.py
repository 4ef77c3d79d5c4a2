"""Stage 3 through the command."""

import json
import shutil

import pytest
from PIL import Image

from issnet_jax.evaluation import evaluator
from issnet_jax.main import main
from tests.support import torch_files
from tests.support.runs import compute_student_digest, load_results


def test_finetune_config_finished_student_is_reused_unchanged(workdir, tiny_root, capsys):
    fields = [f"data.root={tiny_root}", "data.targets=far", "finetune.methods=prototypes"]
    fields += ["finetune.n_way=3", "finetune.n_shot=2", "finetune.n_query=3"]
    flags = ["--config=finetune", f"--workdir={workdir}", *(f"--config.{f}" for f in fields)]
    assert main(flags) == 0
    assert "Using the finished student" in capsys.readouterr().err
    assert [(record["n_way"], record["image_size"]) for record in load_results(workdir)] == [
        (2, 36),
        (2, 36),
        (3, 36),
    ]
    assert main([*flags, "--config.student.epochs=7"]) == 1


def test_evaluation_more_episodes_and_methods_resumes_after_interrupt(
    issnet, workdir, finished, monkeypatch
):
    evaluated, run_episodes = [], evaluator.run_episodes

    def record_episodes(method, *arguments):
        for batch in run_episodes(method, *arguments):
            evaluated.append((method.name, *batch.indices))
            if len(evaluated) == 4:
                raise KeyboardInterrupt
            yield batch

    monkeypatch.setattr(evaluator, "run_episodes", record_episodes)
    fields = ["data.targets=far", "finetune.n_episodes=5", "finetune.methods=prototypes,finetune"]
    issnet(workdir, *fields, status=130)
    assert "finetune+LP*" in issnet(workdir, *fields)
    issnet(workdir, *fields, "finetune.propagate=false")

    assert evaluated == [("prototypes", 4), *(("finetune", i) for i in (0, 1, 2, 2, 3, 4))]
    far, near, inductive, propagated = load_results(workdir)
    assert (far["episodes"][:4], near) == (
        load_results(finished)[0]["episodes"],
        load_results(finished)[1],
    )
    assert (inductive["transductive"], propagated["transductive"]) == (False, True)


def test_evaluation_stacked_episodes_match_sequential_episodes(issnet, finished, tmp_path):
    fields = [f"finetune.model={finished}", "finetune.methods=finetune", "data.targets=near"]
    for stack_size in (1, 3):
        issnet(tmp_path / str(stack_size), *fields, f"finetune.episodes_at_once={stack_size}")
    assert load_results(tmp_path / "1") == load_results(tmp_path / "3")


def test_run_other_precision_refuses_training_and_adds_separate_results(issnet, workdir, finished):
    assert 'precision is "bfloat16", but the stage was started with "float32"' in issnet(
        workdir, "precision=bfloat16", status=1
    )
    issnet(workdir, "precision=bfloat16", "stages=finetune", "data.targets=far")
    assert load_results(workdir)[:2] == load_results(finished)
    assert [record["precision"] for record in load_results(workdir)] == [
        "float32",
        "float32",
        "bfloat16",
    ]


def test_auto_precision_workdir_without_recorded_precision_uses_float32(
    issnet, workdir, finished, monkeypatch
):
    monkeypatch.setattr("issnet_jax.stages.run.resolve_precision", lambda name: "bfloat16")

    def remove_precision(record):
        return {key: value for key, value in record.items() if key != "precision"}

    for path in [workdir / "results.json", *workdir.glob("*/stage.json")]:
        path.write_text(json.dumps(json.loads(path.read_text(), object_hook=remove_precision)))
    assert "episodes" not in issnet(workdir, "precision=auto")
    assert load_results(workdir) == load_results(finished)


def test_default_precision_on_accelerator_is_bfloat16_only_for_new_evaluations(
    issnet, workdir, finished, monkeypatch
):
    monkeypatch.setattr("issnet_jax.stages.run.resolve_precision", lambda name: "bfloat16")
    issnet(workdir)
    assert load_results(workdir) == load_results(finished)
    issnet(workdir, "--restart=student")
    assert compute_student_digest(workdir) == compute_student_digest(finished)
    assert {record["precision"] for record in load_results(workdir)} == {"bfloat16"}


def test_finetune_image_size_adds_results_at_that_size(issnet, workdir, finished):
    issnet(workdir, "finetune.image_size=48")
    records, previous = load_results(workdir), load_results(finished)
    assert records[: len(previous)] == previous
    assert [(r["image_size"], r["stored_size"]) for r in records[len(previous) :]] == [
        (48, 48)
    ] * len(previous)
    assert "expected 0, or >= 16" in issnet(workdir, "finetune.image_size=8", status=1)


def test_episodes_file_other_seed_replays_same_episodes(issnet, finished, tmp_path):
    model, replay = f"finetune.model={finished}", f"finetune.episodes_file={finished}/episodes.json"
    issnet(tmp_path, model, replay, "seed=5")
    assert [record["episodes"] for record in load_results(tmp_path)] == [
        record["episodes"] for record in load_results(finished)
    ]
    assert (tmp_path / "episodes.json").read_text() == (finished / "episodes.json").read_text()
    assert "episodes of far 2-way 1-shot differ" in issnet(tmp_path, model, "seed=5", status=1)


def test_evaluation_changed_images_archives_and_recomputes_scores(
    issnet, workdir, tiny_root, tmp_path
):
    blank_directory = shutil.copytree(tiny_root / "targets/far", tmp_path / "far")
    for path in blank_directory.rglob("*.png"):
        Image.new("RGB", (8, 8)).save(path)
    assert load_results(workdir)[0]["episodes"] != [50] * 4
    issnet(workdir, "data.targets=far", "finetune.methods=linear")
    before = load_results(workdir)
    assert "images of far have changed" in issnet(workdir, f"data.targets={blank_directory}")
    near, far = load_results(workdir)
    assert (near, far["episodes"]) == (before[1], [50] * 4)
    archive = workdir / "finetune/results-on-changed-images.json"
    assert json.loads(archive.read_text()) == [before[0], before[2]]


@pytest.mark.parametrize("write_weights", [torch_files.write_resnet, torch_files.write_dinov2])
def test_evaluation_imported_backbone_runs_every_method(issnet, tmp_path, write_weights):
    write_weights(model := tmp_path / "model.safetensors")
    fields = [
        "finetune.methods=prototypes,linear,best,best-transductive,finetune",
        "finetune.head_from_prototypes=true",
    ]
    issnet(tmp_path, f"finetune.model={model}", "data.targets=far", *fields)
    accuracies = {record["method"]: record["accuracy"] for record in load_results(tmp_path)}
    assert list(accuracies) == ["prototypes", "linear", "best", "best-transductive", "finetune"]
    assert min(list(accuracies.values())[:4]) > 80
