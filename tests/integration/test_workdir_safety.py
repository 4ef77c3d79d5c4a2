"""A run never overwrites a user's files or deletes its own inputs, and names corrupt state."""

import json
import shutil
from pathlib import Path

import pytest

from issnet_jax.main import main
from tests.support import inputs
from tests.support.corruption import replace_text
from tests.support.paths import TINY_STUDY
from tests.support.runs import compute_student_digest, list_modification_times, load_results

USER_JSON = '{"mine": 1}'


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("config.json", USER_JSON),
        ("config.json", '{"format_version": 1}'),
        ("config.json", "// not JSON"),
        ("versions.json", USER_JSON),
        ("results.json", f"[{USER_JSON}]"),
        ("episodes.json", '[{"target": "far", "support": [["a"]], "query": [["b"]]}]'),
        ("absent.json", USER_JSON),
        ("log.txt", "my notes"),
        ("teacher/stage.json", USER_JSON),
    ],
)
def test_run_foreign_file_is_refused_without_writing(issnet, tmp_path, name, content):
    inputs.write_empty_files(tmp_path, [name])
    (tmp_path / name).write_text(content)
    before = list_modification_times(tmp_path)
    printed = issnet(tmp_path, "--restart=teacher", status=1)
    assert name in printed and "issnet did not write" in printed
    assert list_modification_times(tmp_path) == before


def test_run_foreign_stage_directory_is_refused_before_training(issnet, tmp_path):
    inputs.write_empty_files(tmp_path, ["finetune/notes.txt"])
    assert "finetune holds files of another program" in issnet(tmp_path, status=1)
    assert not (tmp_path / "teacher").exists()


@pytest.mark.parametrize("name", ["report.html", "seed-0/tuned/config.json"])
def test_study_foreign_file_is_refused_before_first_job(issnet, tmp_path, name):
    inputs.write_empty_files(tmp_path, [name])
    (tmp_path / name).write_text(USER_JSON)
    before = list_modification_times(tmp_path)
    assert Path(name).name in issnet(tmp_path, f"--config={TINY_STUDY}", status=1)
    assert list_modification_times(tmp_path) == before


def test_restart_inputs_behind_links_csv_rows_and_flags_are_kept(issnet, workdir, tmp_path):
    (link := tmp_path / "link").symlink_to(workdir)
    images = inputs.write_class_directories(workdir / "finetune/images")
    rows = [f"{path},{path.parent.name}" for path in images.glob("*/*")]
    (tmp_path / "labels.csv").write_text("\n".join(["path,label", *rows]))
    config_path = shutil.copy(inputs.TINY_CONFIG, workdir / "student/config.py")
    before = set(workdir.rglob("*"))
    for argument in (
        f"student.teacher={link}",
        f"finetune.episodes_file={workdir}/episodes.json",
        f"data.targets={tmp_path}/labels.csv",
        f"--config={config_path}",
    ):
        assert "would delete" in issnet(workdir, argument, "--restart=teacher", status=1)
    assert set(workdir.rglob("*")) == before


@pytest.mark.parametrize("precision", ["auto-evaluation", "auto"])
def test_restart_corrupt_records_are_discarded(issnet, workdir, precision):
    for name in ("student/stage.json", "finetune/stage.json", "results.json", "episodes.json"):
        (workdir / name).write_text("\0" * 8)
    assert "--restart=student" in issnet(workdir, status=1)
    issnet(workdir, "--restart=student", "stages=teacher", f"precision={precision}")
    assert not {"student", "finetune", "results.json"} & {path.name for path in workdir.iterdir()}


def test_run_corrupt_scores_and_deleted_results_are_recomputed(issnet, workdir, finished):
    altered_path, truncated_path = workdir.glob("finetune/scores-*.json")
    record = json.loads(altered_path.read_text())
    record["accuracies"] = dict.fromkeys(record["accuracies"], 1.0)
    altered_path.write_text(json.dumps(record))
    truncated_path.write_text("{")
    (workdir / "results.json").unlink()
    assert issnet(workdir).count("evaluated again") == 2
    assert load_results(workdir) == load_results(finished)


def test_report_corrupt_episodes_file_is_named(workdir, capsys):
    replace_text(workdir / "episodes.json", '"support"', '"suppora"')
    assert main(["report", str(workdir), f"--out={workdir}/report.md"]) == 1
    assert "episodes.json: episode 1 needs `support`" in capsys.readouterr().err


def test_open_backbone_workdir_with_saved_classifier_returns_student(workdir, finished, tiny_model):
    shutil.copy(tiny_model / "classifier.safetensors", workdir)
    assert compute_student_digest(workdir) == compute_student_digest(finished)
