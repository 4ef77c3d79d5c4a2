"""Runs that continue a workdir: with more steps, after corruption, or after SIGKILL."""

import json
import shutil

import pytest

from tests.support.runs import compute_student_digest, list_modification_times, load_results
from tests.support.soak import soak

CONSTANT_SCHEDULE = ["student.schedule=constant", "student.objective=ce", "student.stylized=false"]


def test_more_epochs_with_constant_schedule_equal_one_longer_run(issnet, tmp_path):
    issnet(tmp_path / "single", *CONSTANT_SCHEDULE, "student.epochs=2")
    issnet(resumed_workdir := tmp_path / "resumed", *CONSTANT_SCHEDULE)
    first_results = load_results(resumed_workdir)

    output = issnet(resumed_workdir, *CONSTANT_SCHEDULE, "student.epochs=2", "stages=student")
    assert "student.epochs grows from 1 to 2" in output
    assert "resuming after step 5" in output
    assert load_results(resumed_workdir) == []
    assert (
        json.loads((resumed_workdir / "student/results-at-1-epochs.json").read_text())
        == first_results
    )

    issnet(resumed_workdir, *CONSTANT_SCHEDULE, "student.epochs=2")
    assert load_results(resumed_workdir) == load_results(tmp_path / "single")
    assert "student.epochs is 1, but the stage was started with 2" in issnet(
        resumed_workdir, *CONSTANT_SCHEDULE, status=1
    )


def test_more_epochs_with_cosine_schedule_are_rejected(issnet, workdir):
    output = issnet(workdir, "student.epochs=2", status=1)
    assert "student.epochs is 2, but the stage was started with 1" in output


def test_more_teacher_steps_require_restart_of_stylized_stage(issnet, tmp_path):
    overrides = ["teacher.schedule=constant", "stages=teacher"]
    issnet(tmp_path, *overrides)
    assert "--restart=stylized" in issnet(tmp_path, *overrides, "teacher.steps=6", status=1)
    output = issnet(tmp_path, *overrides, "teacher.steps=6", "--restart=stylized")
    assert "teacher: resuming after step 4" in output
    assert "classifier: resuming" not in output


def test_restart_with_mismatch_in_earlier_stage_discards_nothing(issnet, workdir, finished):
    issnet(workdir, "--restart=student", "teacher.style_weight=3", status=1)
    assert load_results(workdir) == load_results(finished)


def test_student_of_retrained_teacher_is_rejected(issnet, workdir, tmp_path):
    issnet(other_workdir := tmp_path / "other", f"student.teacher={workdir}")
    issnet(workdir, "--restart=teacher", "stages=teacher", "seed=1")
    assert "the teacher with D_al is" in issnet(
        other_workdir, f"student.teacher={workdir}", status=1
    )


def test_corrupt_last_checkpoints_and_shards_are_recomputed(issnet, workdir, finished):
    shutil.rmtree(workdir / "student/checkpoints/5/variables")
    shutil.rmtree(workdir / "teacher/classifier/checkpoints/2/variables")
    shard = workdir / "stylized/images-00000.npy"
    shard.write_bytes(shard.read_bytes()[:1000])
    checkpoint_times = list_modification_times(workdir / "student/checkpoints/4")

    assert "student: resuming after step 4" in issnet(workdir)
    assert list_modification_times(workdir / "student/checkpoints/4") == checkpoint_times
    assert shard.read_bytes() == (finished / "stylized/images-00000.npy").read_bytes()
    assert compute_student_digest(workdir) == compute_student_digest(finished)


@pytest.mark.slow
def test_run_killed_in_each_stage_matches_uninterrupted_run(tmp_path):
    result = soak(tmp_path, kill_count=4, seed=0)
    assert len(result.kills) == 4
    assert any(kill.during_save for kill in result.kills)
    assert result.killed == result.uninterrupted
    assert not list(tmp_path.glob("killed/**/.partial-*"))
