"""End-to-end training through the command, on a tiny benchmark."""

import functools
import json
import re
import shutil

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

from issnet_jax.data.images.decoding import read_image
from issnet_jax.stages import stylized as stylized_stage
from issnet_jax.stages.frozen_teacher import FrozenTeacher
from issnet_jax.storage import stylized_images
from issnet_jax.storage.model_loading import open_backbone, open_teacher
from issnet_jax.storage.workdir_lock import lock_workdir
from tests.support import torch_files
from tests.support.runs import (
    compute_student_digest,
    list_modification_times,
    load_metrics,
    load_results,
)


def test_run_writes_results_grids_metrics_and_metadata(finished):
    results = load_results(finished)
    assert [result["target"] for result in results] == ["far", "near"]
    for result in results:
        assert (result["n_way"], result["n_shot"], result["transductive"]) == (2, 1, False)
        assert result["accuracy"] == pytest.approx(np.mean(result["episodes"]))
        assert len(result["episodes"]) == 4
    assert len(json.loads((finished / "episodes.json").read_text())) == 8
    assert json.loads((finished / "config.json").read_text())["student"]["width"] == 2
    assert "jax" in json.loads((finished / "versions.json").read_text())
    assert sorted(path.name for path in (finished / "teacher/grids").iterdir()) == [
        "000002.png",
        "000004.png",
    ]
    assert {"held_out_accuracy", "held_out_stylized_accuracy"} < set(
        load_metrics(finished / "teacher")[-1]
    )
    assert "validation_1_shot" in load_metrics(finished / "student")[-1]
    assert "student: 5/5 steps, done in" in (finished / "log.txt").read_text()


def test_stylized_stage_writes_one_copy_per_domain_and_teacher_logits(finished, tiny_root):
    def read_images(directory):
        return np.stack([read_image(path, 40) for path in sorted(directory.rglob("*.png"))])

    trained_teacher = open_teacher(finished)
    teacher = FrozenTeacher(trained_teacher.model, trained_teacher.variables, 36)
    source = read_images(tiny_root / "source")
    assert_allclose(
        np.load(finished / "stylized/logits-00000.npy"), teacher.classify(source), atol=1e-5
    )

    styles = teacher.encode_styles(read_images(tiny_root / "styles"))  # 2 domains of 3 images
    for image, copies in zip(source, np.load(finished / "stylized/images-00000.npy"), strict=True):
        candidates = teacher.stylize(np.stack([image] * 6), styles).astype(int)
        differences = np.abs(copies[:, None] - candidates).mean((2, 3, 4))
        assert differences.min(1).max() < 0.01
        assert sorted(differences.argmin(1) // 3) == [0, 1]


def test_rerun_skips_finished_stages(issnet, workdir, finished):
    before = list_modification_times(workdir / "student")
    output = issnet(workdir, "student.checkpoint_every=3")
    assert output.count("already done") == 3
    assert "episodes, done" not in output
    assert list_modification_times(workdir / "student") == before
    assert load_results(workdir) == load_results(finished)


def test_student_interrupted_resumes_to_identical_weights(issnet, workdir, finished):
    record = workdir / "student/stage.json"
    record.write_text(json.dumps({**json.loads(record.read_text()), "done": False}))
    shutil.rmtree(workdir / "student/checkpoints/5")
    assert "resuming after step 4" in issnet(workdir)
    assert compute_student_digest(workdir) == compute_student_digest(finished)


def test_stylized_stage_interrupted_keeps_written_shards(issnet, workdir, finished, monkeypatch):
    written_shards = []

    def write_shard(directory, shard, *arrays):
        written_shards.append(shard)
        if written_shards == [0, 1]:
            raise KeyboardInterrupt
        stylized_images.write_shard(directory, shard, *arrays)

    monkeypatch.setattr(stylized_images, "SHARD_SIZE", 8)
    monkeypatch.setattr(stylized_stage, "write_shard", write_shard)
    issnet(workdir, "stages=teacher", "--restart=stylized", status=130)
    issnet(workdir, "stages=teacher")
    assert written_shards == [0, 1, 1, 2]
    shards = [np.load(path) for path in sorted(workdir.glob("stylized/images-*"))]
    assert_allclose(np.concatenate(shards), np.load(finished / "stylized/images-00000.npy"), atol=1)


@pytest.mark.parametrize(
    ("override", "message", "stage"),
    [
        ("teacher.style_weight=3", "teacher.style_weight is 3, but .* with 250", "teacher"),
        ("data.source=validation", "data.source is", "teacher"),
        ("data.styles=warm", "data.styles is", "teacher"),
        ("stylized.copies=1", "stylized.copies is 1, but .* with 2", "stylized"),
        ("student.objective=ce", "student.objective is", "student"),
        ("finetune.query_concentration=2", "concentration is 2, but .* with 0[.] ", "finetune"),
        ("finetune.n_query=2", "finetune.n_query is 2, but .* with 3", "finetune"),
    ],
)
def test_config_mismatch_names_field_and_keeps_results(
    issnet, workdir, finished, override, message, stage
):
    output = issnet(workdir, override, status=1)
    assert re.search(message, output)
    assert f"--restart={stage}" in output
    assert load_results(workdir) == load_results(finished)


def test_restart_discards_stage_and_later_stages_only_if_inputs_are_valid(
    issnet, workdir, finished
):
    teacher_times = list_modification_times(workdir / "teacher")
    issnet(workdir, "--restart=student", "data.targets=nowhere", status=1)
    assert compute_student_digest(workdir) == compute_student_digest(finished)

    issnet(workdir, "--restart=student", "student.stylized=false", "data.targets=far")
    assert list_modification_times(workdir / "teacher") == teacher_times
    assert [result["weights"] for result in load_results(workdir)] == [
        compute_student_digest(workdir)
    ]
    assert compute_student_digest(workdir) != compute_student_digest(finished)


def test_finetune_without_student_trains_it_and_skips_unneeded_teacher(issnet, tmp_path):
    overrides = ["student.objective=ce", "student.stylized=false", "data.styles=nowhere"]
    output = issnet(tmp_path, "stages=finetune", *overrides)
    assert "has no finished student, which finetune needs" in output
    assert not (tmp_path / "teacher").exists()
    assert set(load_metrics(tmp_path / "student")[0]) == {"step", "loss", "ce", "accuracy"}


def test_external_weak_teacher_is_unmodified_and_logs_warning(issnet, workdir, finished, tmp_path):
    record = json.loads((workdir / "teacher/stage.json").read_text())
    record["outcome"]["held_out_accuracy"] = 35
    (workdir / "teacher/stage.json").write_text(json.dumps(record))
    before, other_workdir = list_modification_times(workdir), tmp_path / "other"

    assert "teacher is near chance" in issnet(other_workdir, f"student.teacher={workdir}")
    assert list_modification_times(workdir) == before
    assert not (other_workdir / "stylized").exists()
    assert compute_student_digest(other_workdir) == compute_student_digest(finished)


def test_run_rejects_locked_workdir_and_foreign_files(issnet, tmp_path):
    with lock_workdir(tmp_path):
        assert "Another run is using" in issnet(tmp_path, status=1)
    (tmp_path / "teacher").mkdir()
    (tmp_path / "teacher/thesis.txt").touch()
    assert "files of another program" in issnet(tmp_path, "--restart=teacher", status=1)
    assert (tmp_path / "teacher/thesis.txt").exists()


def test_student_init_loads_resnet_and_rejects_vit(issnet, tmp_path):
    torch_files.write_resnet(
        weights_path := tmp_path / "start.safetensors", (2, 1, 1, 1), bottleneck=True
    )
    overrides = ["student.objective=ce", "student.stylized=false", "student.learning_rate=1e-9"]
    issnet(tmp_path / "run", f"student.init={weights_path}", *overrides)
    before, after = (open_backbone(model, 36, 36) for model in (weights_path, tmp_path / "run"))
    assert after.module == before.module
    params = (backbone.variables["params"] for backbone in (after, before))
    jax.tree.map(functools.partial(assert_allclose, atol=1e-6), *params)

    torch_files.write_dinov2(weights_path)
    assert "must be a ResNet" in issnet(
        tmp_path / "other", f"student.init={weights_path}", status=1
    )
