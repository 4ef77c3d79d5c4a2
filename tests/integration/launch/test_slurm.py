"""launch/slurm.sh and its batch script, against a fake Slurm."""

import pytest

from issnet_jax.main import main
from tests.support.fake_programs.sandbox import ARGUMENTS, Sandbox
from tests.support.paths import TINY_STUDY

TIME_LIMIT = "wait:step-groups+signal:SIGUSR1+wait:never+0"


@pytest.fixture
def sandbox(tmp_path):
    return Sandbox(tmp_path)


def test_tasks_receive_arguments_and_cache(sandbox):
    sandbox.run_script("slurm.sh", "--nodes=2", "--gpus=4", "--cache=/my cache", "--", *ARGUMENTS)
    assert sandbox.get_runs("arguments") == [["--distributed=slurm", *ARGUMENTS]] * 2
    assert sandbox.get_runs("cache") == ["/my cache"] * 2
    assert {"--ntasks-per-node=4", "--gpus-per-node=4"} < set(sandbox.get_calls("sbatch")[0])


@pytest.mark.parametrize(
    ("first_task", "second_task", "requeue_count", "expected_status"),
    [
        pytest.param("134", "1", 0, 1, id="permanent_error_with_lost_peer"),
        pytest.param("75 0", "134 0", 1, 0, id="transient_fault"),
        pytest.param("75 137 0", "", 1, 137, id="failure_limit"),
        pytest.param(f"75 {TIME_LIMIT} 75 0", "", 3, 0, id="time_limit_resets_failure_count"),
        pytest.param("signal:SIGTERM+143", "", 0, 143, id="cancellation"),
    ],
)
def test_requeue_policy(sandbox, first_task, second_task, requeue_count, expected_status):
    sandbox.write_files({"issnet-0": first_task, "issnet-1": second_task})
    node_count = 2 if second_task else 1
    sandbox.run_script("slurm.sh", f"--nodes={node_count}", "--max-failures=2", "--", *ARGUMENTS)
    assert sandbox.get_calls("scontrol") == [["requeue", "7"]] * requeue_count
    assert (sandbox.root / "job-status").read_text() == str(expected_status)
    assert (sandbox.root / "saved-on-sigterm").exists() == (TIME_LIMIT in first_task)
    assert not list(sandbox.root.glob("*.failures"))


def test_study_arrays_depend_only_on_required_jobs(sandbox, capsys):
    assert main([f"--config={TINY_STUDY}", "--workdir=my study", "--jobs"]) == 0
    sandbox.write_files({"jobs": capsys.readouterr().out, "issnet-0": TIME_LIMIT})
    output = sandbox.run_script("slurm.sh", "--array", "--dry-run", "--", *ARGUMENTS)
    assert output.count("sbatch ") == 3
    assert not sandbox.get_calls("sbatch")

    sandbox.run_script("slurm.sh", "--array", "--", *ARGUMENTS)
    array_flags = [
        [word for word in arguments if word.startswith(("--array", "--dependency"))]
        for arguments in sandbox.get_calls("sbatch")
    ]
    assert array_flags == [
        ["--array=0,3"],
        ["--array=1,2", "--dependency=afterok:100_0"],
        ["--array=4", "--dependency=afterok:101_1"],
    ]
    assert sandbox.get_runs("arguments") == [
        ["--distributed=slurm", *ARGUMENTS, f"--job={job}"] for job in (0, 0, 3, 1, 2, 4)
    ]
    assert sandbox.get_calls("scancel") == [["--signal=TERM", "100_0"]]
    assert sandbox.get_calls("scontrol") == [["requeue", "100_0"]]
