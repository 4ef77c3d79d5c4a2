"""A tiny study, run both in full and job by job."""

import collections
import csv
import json
import shutil

import numpy as np
import pytest

from issnet_jax import FewShotClassifier
from issnet_jax.main import main
from issnet_jax.storage.workdir_lock import lock_workdir
from tests.support import inputs
from tests.support.paths import TINY_STUDY
from tests.support.runs import (
    build_arguments,
    compute_student_digest,
    list_modification_times,
    load_metrics,
    load_results,
)

STUDY_FLAG = f"--config={TINY_STUDY}"


@pytest.fixture(scope="module")
def finished_study(tiny_root, tmp_path_factory):
    directory = tmp_path_factory.mktemp("study")
    assert main(build_arguments(tiny_root, directory, STUDY_FLAG)) == 0
    return directory


def test_prepare_accepts_study_and_trains_nothing(tiny_root, tmp_path, capsys):
    assert main(["prepare", *build_arguments(tiny_root, tmp_path / "study", STUDY_FLAG)]) == 0
    assert "Ready." in capsys.readouterr().out
    assert not list(tmp_path.rglob("stage.json"))


@pytest.mark.parametrize(
    ("line", "flags", "message"),
    [
        ("v['../up'] = print", [], "Invalid name '../up'"),
        ("v['teacher'] = print", [], "Invalid name 'teacher'"),
        ("v['a'] = lambda c: c.student.update(epoch=1)", [], "variant a: There is no config field"),
        ("v['a'] = {'epochs': 1}", [], "variant a: TypeError"),
        ("v.clear()", [], "at least one variant"),
        ("pass", ["--job=14"], "Invalid --job=14: expected 0 to 13"),
        ("pass", ["--restart=student"], "Select it with --job"),
        ("pass", ["--config.study.variants=ce"], "only a config file can set it"),
        ("pass", ["--config.study.seeds=-1"], "Invalid study.seeds=-1"),
        ("del c.study", ["--jobs"], "are for a study"),
    ],
)
def test_invalid_study_fails_before_any_job_runs(tmp_path, capsys, line, flags, message):
    header = "from issnet_jax.configs import study\ndef get_config():"
    body = ["c = study.get_config('small')", "v = c.study.variants", line, "return c"]
    (tmp_path / "mine.py").write_text("\n  ".join([header, *body]))
    assert main([f"--config={tmp_path}/mine.py", f"--workdir={tmp_path}/study", *flags]) == 1
    assert message in capsys.readouterr().err
    assert not (tmp_path / "study").exists()


def test_missing_target_fails_before_teacher_trains(issnet, tmp_path):
    assert "nowhere was not found" in issnet(tmp_path, STUDY_FLAG, "data.targets=nowhere", status=1)
    assert not (tmp_path / "seed-0/teacher/teacher").exists()


def test_variant_equals_standalone_run_of_its_config(finished_study, finished):
    assert compute_student_digest(finished_study / "seed-0/kl+bsr") == compute_student_digest(
        finished
    )
    assert load_results(finished_study / "seed-0/kl+bsr") == load_results(finished)
    assert [path.parent.name for path in finished_study.glob("*/*/stylized")] == ["teacher"]
    assert not (finished_study / "seed-0/tuned/student").exists()
    assert "relationnet" in load_metrics(finished_study / "seed-0/relationnet/student")[0]
    assert "Stylization helps" in (finished_study / "report.html").read_text()


def test_moved_study_skips_finished_jobs(issnet, finished_study, tmp_path):
    moved_study = shutil.copytree(finished_study, tmp_path / "moved")
    output = issnet(moved_study, STUDY_FLAG)
    assert "episodes, done in" not in output and "steps, done in" not in output
    assert load_results(moved_study / "seed-0/tuned") == load_results(
        finished_study / "seed-0/tuned"
    )


def test_job_of_new_seed_trains_dependencies_and_keeps_episodes(issnet, finished_study, tmp_path):
    study, seeds = shutil.copytree(finished_study, tmp_path / "study"), "study.seeds=0,1"
    job_rows = [line.split() for line in issnet(study, STUDY_FLAG, seeds, "--jobs").splitlines()]
    assert job_rows[-1] == ["9", "6", f"{study}/seed-1/tuned"]
    issnet(study, STUDY_FLAG, seeds, "--job=9")
    assert {path.name for path in (study / "seed-1").iterdir()} == {"teacher", "kl+bsr", "tuned"}
    first, second = (study / f"seed-{seed}/kl+bsr" for seed in (0, 1))
    assert compute_student_digest(first) != compute_student_digest(second)
    assert (first / "episodes.json").read_text() == (second / "episodes.json").read_text()

    assert main(["report", str(study), f"--out={tmp_path}/out.csv"]) == 0
    rows = csv.DictReader((tmp_path / "out.csv").read_text().splitlines())
    seed_counts = {
        (row["model"], row["method"]): row["seeds"] for row in rows if row["kind"] == "accuracy"
    }
    assert seed_counts["kl+bsr", "finetune+LP"] == "2"
    assert seed_counts["no-stylization", "prototypes"] == "1"


def test_job_leaves_finished_teacher_unmodified_and_rejects_stale_teacher(
    issnet, finished_study, tmp_path
):
    study = shutil.copytree(finished_study, tmp_path / "study")
    with lock_workdir(teacher := study / "seed-0/teacher"):
        before = list_modification_times(teacher)
        issnet(study, STUDY_FLAG, "--job=1")
        output = issnet(study, STUDY_FLAG, "--job=1", "teacher.steps=5", status=1)
        assert list_modification_times(teacher) == before
    assert "teacher.steps is 5, but the stage was started with 4" in output
    assert "needs --job=0" in output


def test_confusion_counts_every_query_and_matches_accuracy(finished_study, tiny_root):
    workdir = finished_study / "seed-0/kl+bsr"
    episodes = json.loads((workdir / "episodes.json").read_text())
    for result in load_results(workdir):
        target_episodes = [episode for episode in episodes if episode["target"] == result["target"]]
        query_classes = [
            file.split("/")[0]
            for episode in target_episodes
            for files in episode["query"]
            for file in files
        ]
        confusion = result["confusion"]
        assert {name: sum(confusion[name].values()) for name in confusion} == collections.Counter(
            query_classes
        )
        correct_count = sum(confusion[name].get(name, 0) for name in confusion)
        assert 100 * correct_count / len(query_classes) == pytest.approx(
            result["accuracy"], abs=1e-3
        )


def test_saved_classifier_keeps_weights_of_added_loss(finished_study, tmp_path):
    images, model = inputs.create_pixels(6, 36), finished_study / "seed-0/relationnet"
    classifier = FewShotClassifier(model, "relationnet", folds=0).fit(images[:4], [0, 1, 0, 1])
    classifier.save(tmp_path)
    loaded = FewShotClassifier.load(tmp_path)
    np.testing.assert_array_equal(loaded.predict_proba(images), classifier.predict_proba(images))
    with pytest.raises(ValueError, match=r"trained with student\.objective=relationnet"):
        FewShotClassifier(finished_study / "seed-0/kl+bsr", "relationnet").fit(images[:2], [0, 1])
