"""`--print-config` and `--dry-run`, which change no workdir."""

import json
import re

from issnet_jax.main import main
from tests.support.paths import TINY_STUDY
from tests.support.runs import list_modification_times


def parse_actions(output):
    return dict(re.findall(r"(?m)^  (restart|teacher|student|finetune) +(.*)$", output))


def test_print_config_has_overrides_and_extension_options(plugin_directory, capsys):
    flags = ["--config.student.epochs=2", "--config.extensions.constant.margins=1,2"]
    assert main(["--config=study:small", "--print-config", *flags]) == 0
    config = json.loads(capsys.readouterr().out)
    assert (config["student"]["epochs"], config["data"]["image_size"]) == (2, 64)
    assert config["extensions"]["constant"] == {"label": 0, "margins": [1, 2]}
    assert config["study"]["variants"][0] == "kl+bsr"


def test_dry_run_new_workdir_lists_stages_and_creates_nothing(issnet, tmp_path):
    actions = parse_actions(issnet(tmp_path / "new", "--dry-run"))
    assert (actions["teacher"], actions["student"]) == ("train for 4 steps", "train for 1 epochs")
    assert "was not found" in issnet(tmp_path / "new", "--dry-run", "data.source=none", status=1)
    assert not (tmp_path / "new").exists()


def test_dry_run_finished_workdir_reports_state_and_changes_nothing(issnet, workdir):
    times = list_modification_times(workdir)
    actions = parse_actions(issnet(workdir, "--dry-run"))
    assert (actions["teacher"], actions["student"]) == ("finished", "finished")
    assert "student.width is 4" in issnet(workdir, "--dry-run", "student.width=4", status=1)
    actions = parse_actions(issnet(workdir, "--dry-run", "student.width=4", "--restart=student"))
    assert (actions["restart"], actions["teacher"]) == ("discard student, finetune", "finished")
    assert list_modification_times(workdir) == times


def test_dry_run_study_job_lists_the_jobs_that_it_needs(issnet, tmp_path):
    output = issnet(tmp_path / "study", f"--config={TINY_STUDY}", "--dry-run", "--job=1")
    assert f"{tmp_path}/study/seed-0/teacher\n  teacher   train" in output
    assert list(parse_actions(output)) == ["teacher", "student", "finetune"]
    assert not (tmp_path / "study").exists()
