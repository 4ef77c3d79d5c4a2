"""launch/gke.sh, against a fake gcluster and a fake Docker. The pod's command is really run."""

import pytest

from tests.support.fake_programs.sandbox import ARGUMENTS, Sandbox

GKE = ["--name=job", "--cluster=c", "--zone=z", "--type=v6e-8"]
REPOSITORY = "--repository=registry.test/p"


@pytest.fixture
def sandbox(tmp_path):
    return Sandbox(tmp_path)


def run_workload(sandbox, *options, status=0):
    return sandbox.run_script("gke.sh", "run", *GKE, *options, "--", *ARGUMENTS, status=status)


def test_workload_restarts_after_sigterm_and_transient_fault(sandbox):
    sandbox.write_files({"issnet-0": "signal:SIGTERM+wait:never+0 75 0"})
    run_workload(sandbox, REPOSITORY)
    assert (sandbox.root / "saved-on-sigterm").exists()
    assert sandbox.get_runs("arguments") == [["--distributed=auto", *ARGUMENTS]] * 3
    assert sandbox.get_runs("cache") == ["/dev/shm/issnet"] * 3
    assert sandbox.get_calls("issnet", "estimate") == [
        ["estimate", "--available-disk=342", "--available-memory=342", *ARGUMENTS]
    ]
    assert "--project=my-project" in sandbox.get_calls("gcluster")[0]
    for action in ("list", "follow"):
        assert "Completed" in sandbox.run_script("gke.sh", action, *GKE)


@pytest.mark.parametrize(("events", "run_count"), [("1", 1), ("137 137 137", 3)])
def test_workload_fails_on_permanent_error_or_restart_limit(sandbox, events, run_count):
    sandbox.write_files({"issnet-0": events})
    run_workload(sandbox, REPOSITORY, "--restarts=2")
    assert len(sandbox.get_runs("arguments")) == run_count
    assert (sandbox.root / "workload").read_text() == "Failed"


def test_image_is_reused_until_refresh(sandbox):
    run_workload(sandbox, REPOSITORY)
    sandbox.set_versions(code="second", jax="2")
    for options in ([], ["--refresh=code"], ["--refresh=all"]):
        sandbox.run_script("gke.sh", "delete", *GKE)
        run_workload(sandbox, *options)
    assert sandbox.get_runs("code") == ["first", "first", "second", "second"]
    assert sandbox.get_runs("requirements") == ["jax==1", "jax==1", "jax==1", "jax==2"]
    builds = sandbox.get_calls("docker", "build")
    assert ["--no-cache" in arguments for arguments in builds] == [True, False, True]


def test_failed_estimate_or_build_submits_nothing(sandbox):
    sandbox.write_files({"large-run": "", "docker-build": "error"})
    output = run_workload(sandbox, REPOSITORY, "--type=v5litepod-1", status=1)
    assert "needs 90 GiB" in output
    assert "--cache=DIR --available-disk=GIB" in output
    assert not sandbox.get_calls("docker")
    assert "Failed to download" in run_workload(sandbox, REPOSITORY, status=1)
    assert not sandbox.get_calls("gcluster")
