"""`issnet report`, on synthetic workdirs whose accuracies have known statistics."""

import csv
import re
import shutil

import numpy as np
import pytest
from scipy import stats

from issnet_jax.adaptation.prototypes import Prototypes
from issnet_jax.base.files import write_json
from issnet_jax.commands.summaries import print_paper_comparison
from issnet_jax.data.episodes import Episode, Task
from issnet_jax.evaluation.result_records import build_result_record
from issnet_jax.main import main
from issnet_jax.stages.runner import RunSummary
from issnet_jax.storage.episode_files import write_episodes
from issnet_jax.storage.results import read_results, record_result
from issnet_jax.storage.stage_record import StageRecord
from tests.support.html_parsing import ParsedPage

RNG = np.random.default_rng(0)
ACCURACIES = RNG.uniform(30, 70, (2, 40))  # [target_count, episode_count]
NOISE = RNG.normal(0, 1, (2, 40))
NOISE -= NOISE.mean(1, keepdims=True)


def write_workdir(
    path, accuracies, targets=("a", "b"), file_prefix="", papers_data=False, n_query=15, **fields
):
    """Writes a finished run with a result for each target, and `fields` in each result record."""
    for name in ("student", "finetune"):
        StageRecord(path, name).begin({"seed": 0, "finetune.n_query": n_query}, force=True)
        StageRecord(path, name).finish(papers_data=papers_data)
    model_fields = {
        "model": "student",
        "weights": str(path),
        "image_size": 224,
        "stored_size": 257,
        "precision": "float32",
    }
    tasks = [Task(target, 5, 1) for target in targets]
    for task, task_accuracies in zip(tasks, accuracies, strict=True):
        record = build_result_record(model_fields, task, Prototypes(5), list(task_accuracies))
        record_result(path / "results.json", record | fields)
    episodes = [
        Episode([["s"]] * 5, [[f"{file_prefix}{index}"]] * 5) for index in range(len(accuracies[0]))
    ]
    write_episodes(path / "episodes.json", dict.fromkeys(tasks, episodes))
    return path


@pytest.fixture
def run_report(tmp_path):
    """Runs the command, by default on `tmp_path`, and returns the output's text or CSV rows."""

    def run_command(suffix, *arguments):
        output_path = tmp_path / f"out{suffix}"
        assert main(["report", *map(str, arguments or [tmp_path]), f"--out={output_path}"]) == 0
        text = output_path.read_text()
        return list(csv.DictReader(text.splitlines())) if suffix == ".csv" else text

    return run_command


def select_estimates(rows, **column_values):
    """Returns (value, ci95) of each of the CSV `rows` that has all of `column_values`."""
    matches = [row for row in rows if column_values.items() <= row.items()]
    return [(float(row["value"]), float(row["ci95"])) for row in matches]


def test_report_accuracies_and_paired_differences_match_scipy(run_report, tmp_path):
    write_workdir(tmp_path / "first", ACCURACIES)
    write_workdir(tmp_path / "second", (ACCURACIES + 2 + NOISE)[:, :30])
    rows, gains = run_report(".csv"), (2 + NOISE)[:, :30]
    for kind, model, scores in [("accuracy", "first", ACCURACIES), ("difference", "second", gains)]:
        intervals = 1.96 * stats.sem(scores, axis=1, ddof=0)
        expected = list(zip(scores.mean(1), intervals, strict=True))
        expected.append((scores.mean(), np.hypot(*intervals) / 2))
        actual = select_estimates(rows, kind=kind, model=model)
        np.testing.assert_allclose(actual, expected, atol=1e-4)
    rows = run_report(".csv", tmp_path, "--against=second")
    [(reversed_gain, _)] = select_estimates(rows, kind="difference", target="mean")
    assert reversed_gain == pytest.approx(-gains.mean(), abs=1e-4)


def test_report_omits_unpaired_difference_and_incomplete_mean(run_report, tmp_path):
    write_workdir(tmp_path / "first", ACCURACIES)
    write_workdir(tmp_path / "other", ACCURACIES, file_prefix="other")
    write_workdir(tmp_path / "partial", ACCURACIES[:1], targets=["a"])
    rows = run_report(".csv")
    differences = [(row["model"], row["target"]) for row in rows if row["minus_model"]]
    assert differences == [("partial", "a")]
    assert not select_estimates(rows, model="partial", target="mean")


def test_report_claim_verdicts_follow_gain_and_interval(run_report, tmp_path):
    gains = {"kl+bsr": 0, "no-stylization": NOISE - 3, "bsr": NOISE + 3, "kl+ce": NOISE}
    for name, gain in gains.items():
        write_workdir(tmp_path / "seed-0" / name, ACCURACIES + gain)
    assert re.findall(r"(?m)^\| (\S.*?) +\| (.*), one training seed", run_report(".md")) == [
        ("Stylization helps", "held"),
        ("BSR beats CE", "undecided"),
        ("KL helps", "did not hold"),
    ]
    write_workdir(tmp_path / "seed-1/kl+bsr", ACCURACIES)
    write_workdir(tmp_path / "seed-1/no-stylization", ACCURACIES - 1)  # the gain varies by seed
    assert re.search(r"Stylization helps +\| undecided, 2 seeds", run_report(".md"))


def test_report_shows_footnote_markers_and_differing_settings(run_report, tmp_path):
    path = write_workdir(tmp_path / "run", ACCURACIES, ["a", "fish"])
    for view_count in (1, 4):
        fields = {"model": "dinov2-small", "weights": "d", "settings": {"views": view_count}}
        write_workdir(path, ACCURACIES, ["a", "fish"], transductive=True, **fields)
    markdown = run_report(".md")
    assert "fish‡" in markdown and "| run  " in markdown
    assert re.search(r"dinov2-small† +\| prototypes \(views=4\)\\\* ", markdown)
    assert "| a‡" in run_report(".md", path, "--chosen-on=a")


@pytest.mark.parametrize(
    "overrides",
    [
        {},
        {"papers_data": False},
        {"published": ""},
        {"n_query": 5},
        {"model": "resnet18", "weights": "r"},
    ],
)
def test_report_includes_paper_rows_only_for_paper_data_and_task(run_report, tmp_path, overrides):
    protocol = {"accuracies": np.zeros((1, 600)), "papers_data": True, "published": "eurosat"}
    write_workdir(tmp_path / "run", targets=["eurosat"], **protocol | overrides)
    paper_estimates = select_estimates(
        run_report(".csv"), kind="paper", method="ISSNet (KL+BSR)", target="eurosat"
    )
    assert paper_estimates == ([] if overrides else [(65.47, 0.20)])
    markdown = run_report(".md")
    assert ("are not ours" in markdown) == (not overrides)
    assert "differs from the paper" not in markdown


def test_report_smaller_protocol_lists_each_difference_from_paper(run_report, tmp_path, capsys):
    path = write_workdir(
        tmp_path / "run", np.zeros((1, 100)), ["eurosat"], published="eurosat", image_size=96
    )
    student = StageRecord(path, "student")
    (path / "student/stage.json").unlink()
    student.begin({"data.image_size": 64, "student.epochs": 20.0, "student.objective": "kl+bsr"})
    student.finish(papers_source=True, papers_data=False)
    expected = (
        "The model run differs from the paper in: training size 64, not 224; test size 96, not "
        "224; episodes 100, not 600; student.epochs 20, not 1000; style datasets other than the "
        "paper's complete six."
    )
    assert expected in run_report(".md")

    capsys.readouterr()
    print_paper_comparison(RunSummary(path, read_results(path / "results.json"), [], False))
    printed = capsys.readouterr().out
    assert expected in printed and "65.47 ± 0.20" in printed


def test_report_escapes_names_in_every_format(run_report, tmp_path):
    name = "=<b>$x$ & 5%_|[\\input{y}"
    confusion = {name: {name: 3, "other": 1}, "other": {"other": 4}}
    write_workdir(tmp_path / name, ACCURACIES, [name, "b"], confusion=confusion)
    page = ParsedPage(run_report(".html"))
    assert "b" not in page.tags and {name, f"{name} 1", "75", "25"} < set(page.texts)
    first_row = run_report(".csv")[0]
    assert first_row["model"] == first_row["target"] == f"'{name}"
    assert r"=\<b\>\$x\$ \& 5%\_\|\[\\input{y}" in run_report(".md")
    assert r"\$x\$ \& 5\%\_\textbar{}{[}\textbackslash{}input\{y\}" in run_report(".tex")


def test_report_finished_and_unfinished_runs_give_self_contained_page(
    run_report, workdir, tmp_path
):
    unfinished_workdir = shutil.copytree(workdir, tmp_path / "unfinished")
    StageRecord(unfinished_workdir, "finetune").discard()
    fingerprint = StageRecord(unfinished_workdir, "student").fingerprint
    StageRecord(unfinished_workdir, "student").begin(fingerprint, force=True)
    with (unfinished_workdir / "student/metrics.jsonl").open("a") as file:
        file.write('{"step": 9')
    assert "No results yet" in run_report(".html", unfinished_workdir)
    html = run_report(".html", workdir, unfinished_workdir)
    assert "unfinished, at step 5" in html and "<details>" in html
    assert set(re.findall(r'(?:src|href)="([^;"]*)', html)) == {
        "data:image/png",
        "data:image/svg+xml",
    }


def test_report_bucket_workdir_downloads_no_weights(run_report, workdir, tmp_path, gcs_server):
    shutil.copytree(workdir, tmp_path / "bucket/copy")
    assert run_report(".html", "gs://bucket/copy") == run_report(".html", workdir)
    suffixes = {path.suffix for path in (tmp_path / "cache/buckets").rglob("copy/**/*.*")}
    assert suffixes == {".json", ".jsonl", ".png"}


def test_report_invalid_arguments_fail_without_writing_files(tmp_path, capsys):
    path, user_file = write_workdir(tmp_path / "run", ACCURACIES), tmp_path / "user.tex"
    user_file.write_text("user text")
    (tmp_path / "empty").mkdir()
    newer_workdir = write_workdir(tmp_path / "newer", ACCURACIES)
    write_json(newer_workdir / "results.json", [{"format_version": 99}])
    for arguments, expected_message in [
        ([tmp_path / "missing"], "missing is not a directory"),
        ([tmp_path / "empty"], "contains no started run"),
        ([newer_workdir], "format version 99"),
        ([path, "--against=rum"], "Did you mean run?"),
        ([path, "--out=x.pdf"], "must end in"),
        ([path, f"--out={user_file}"], "left as it is"),
    ]:
        assert main(["report", *map(str, arguments), f"--out={tmp_path}/report.md"]) == 1
        assert expected_message in capsys.readouterr().err
    assert user_file.read_text() == "user text" and not (tmp_path / "report.md").exists()
