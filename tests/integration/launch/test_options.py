"""Options and --dry-run of all the scripts in launch/."""

import pytest

from tests.support.fake_programs.sandbox import ARGUMENTS, Sandbox

TPU = ["--name=slice", "--zone", "z", "--type=v5litepod-8", "--spot"]
GKE = ["--name=job", "--cluster=c", "--zone=z", "--type=v6e-16", "--repository=registry.test/p"]


@pytest.mark.parametrize(
    ("arguments", "expected_command"),
    [
        (["tpu.sh", "create", *TPU, "--disk=200"], "disks create slice-issnet-cache"),
        (["tpu.sh", "setup", *TPU], "tpu-vm scp"),
        (["tpu.sh", "run", *TPU], "start_run"),
        (["tpu.sh", "follow", *TPU], "tail"),
        (["tpu.sh", "relaunch", *TPU], "start_run"),
        (["tpu.sh", "watch", *TPU], "queued-resources create slice"),
        (["tpu.sh", "delete", *TPU], "queued-resources delete slice"),
        (["gke.sh", "run", *GKE], "gcluster job submit"),
        (["gke.sh", "list", *GKE], "gcluster job list"),
        (["gke.sh", "follow", *GKE], "gcluster job logs job"),
        (["gke.sh", "delete", *GKE], "gcluster job cancel job"),
        (["slurm.sh"], "sbatch"),
    ],
)
def test_dry_run_prints_commands_without_side_effects(tmp_path, arguments, expected_command):
    sandbox = Sandbox(tmp_path)
    paths = set(tmp_path.iterdir())
    assert expected_command in sandbox.run_script(*arguments, "--dry-run", "--", *ARGUMENTS)
    assert sandbox.read_records("calls") == []
    assert set(tmp_path.iterdir()) == paths


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        (["tpu.sh", "create", "--name=a"], "--zone is required"),
        (["tpu.sh", "create", *TPU, "--type=v9-8"], "give --runtime"),
        (["tpu.sh", "create", *TPU, "--type=v6e-16", "--disk=200"], "Use --cache=/dev/shm"),
        (["tpu.sh", "create", *TPU, "--disk=200GB"], "--disk=200GB: expected an integer"),
        (["tpu.sh", "create", *TPU, "--disk=200", "--cache=/a"], "either --disk or --cache"),
        (["tpu.sh", "create", *TPU, "--cache=~/a"], "expected an absolute path"),
        (["tpu.sh", "watch", *TPU, "--max-failures=0"], "--max-failures=0: expected"),
        (["tpu.sh", "watch", *TPU, "--refresh=yes"], "expected code or all"),
        (["tpu.sh", "watch", *TPU, "--snapshot=bin"], "expected a snapshot or an empty"),
        (["tpu.sh", "run", *TPU, "--", "--config=paper"], "--workdir=gs://"),
        (["tpu.sh", "run", *TPU, "--config=paper"], "go after --"),
        (["gke.sh", "start", *GKE], "unknown action start"),
        (["gke.sh", "run", *GKE, f"--name={'a' * 29}"], "up to 28"),
        (["gke.sh", "run", *GKE, "--repository=", "--", *ARGUMENTS], "--repository is required"),
        (
            ["gke.sh", "run", *GKE, "--project=p", "--cache=/a", "--", *ARGUMENTS],
            "Give --available-disk",
        ),
        (["slurm.sh", "--", "--config=paper", "--restart=teacher"], "at each relaunch"),
    ],
)
def test_invalid_options_are_rejected_before_any_call(tmp_path, arguments, expected_message):
    sandbox = Sandbox(tmp_path)
    assert expected_message in sandbox.run_script(*arguments, status=2)
    assert sandbox.read_records("calls") == []
