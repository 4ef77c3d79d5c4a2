"""launch/tpu.sh, against a fake gcloud. The commands that it sends to a host are really run."""

import os
import re
import shlex
import shutil

import pytest

from tests.support.fake_programs.sandbox import ARGUMENTS, Sandbox

SLICE = ["--name=slice", "--zone=z", "--spot", "--interval=0.01"]
ONE_HOST, TWO_HOSTS = "--type=v5litepod-8", "--type=v5litepod-16"
PREEMPTION = "polls:1+write:node:PREEMPTED+write:slice:SUSPENDING,SERVICE,+write:preempted:+143"

pytestmark = pytest.mark.skipif(
    not shutil.which("flock", path=os.defpath), reason="a TPU host has flock"
)


@pytest.fixture
def sandbox(tmp_path):
    sandbox = Sandbox(tmp_path)
    delete_command = shlex.join([str(sandbox.clone / "launch/tpu.sh"), "delete", *SLICE])
    sandbox.write_script("delete-command", f"HOME={shlex.quote(str(tmp_path))} {delete_command}")
    return sandbox


def run_action(sandbox, action, *options, status=0):
    """Runs the action with ARGUMENTS, on one host unless `options` has another --type."""
    arguments = [action, *SLICE, ONE_HOST, *options, "--", *ARGUMENTS]
    return sandbox.run_script("tpu.sh", *arguments, status=status)


def get_slice_changes(sandbox):
    calls = sandbox.get_calls("gcloud", "compute", "tpus", "queued-resources")
    return [arguments[3] for arguments in calls if arguments[3] != "list"]


def run_billing_command(sandbox, output):
    """Runs the command that the billing notice in `output` gives."""
    script, *arguments = shlex.split(output.partition("To stop the billing, run:\n")[2])
    sandbox.run_script(script, *arguments)


def test_watch_finishes_after_preemption_and_bucket_outage(sandbox):
    sandbox.write_files({"issnet-0": f"{PREEMPTION} 134 0", "issnet-1": "wait:preempted+134 75 0"})
    output = run_action(sandbox, "watch", TWO_HOSTS, "--max-failures=2")
    assert "was preempted" in output
    assert "Failure 1 of 2: issnet on host-w-1 exited with status 75" in output
    assert "finished with status 0" in output
    assert get_slice_changes(sandbox) == ["create", "delete", "create"]
    assert sandbox.get_runs("arguments") == [["--distributed=auto", *ARGUMENTS]] * 6
    assert not list(sandbox.root.rglob("x"))
    [request, _] = sandbox.get_calls("gcloud", "compute", "tpus", "queued-resources", "create")
    assert {"--spot", "--runtime-version=v2-alpha-tpuv5-lite"} < set(request)


def test_watch_recreates_preempted_node_of_active_slice(sandbox):
    sandbox.write_files({"issnet-0": "polls:1+write:node:PREEMPTED+143"})
    run_action(sandbox, "watch", "--max-failures=1")
    assert get_slice_changes(sandbox) == ["create", "delete", "create"]


def test_crash_loop_stops_with_cause_and_billing_command(sandbox):
    sandbox.write_files({"issnet-0": "134 " * 9, "issnet-1": "137 " * 9})
    output = run_action(sandbox, "watch", TWO_HOSTS, "--max-failures=3", status=137)
    assert len(sandbox.get_runs("arguments")) == 2 * 3
    assert re.findall(r"Retrying in (\S+) seconds", output) == ["0.01", "0.02"]
    assert re.search("stopped after 3 consecutive failures.*host-w-1.*137.*out of memory", output)
    assert output.count("| last output of worker 1") == 3
    assert "last output of worker 0" not in output
    run_billing_command(sandbox, output)
    assert get_slice_changes(sandbox) == ["create", "delete"]


def test_permanent_error_on_any_host_ends_watch_and_stops_other_hosts(sandbox):
    sandbox.write_files({"issnet-0": "wait:never+0", "issnet-1": "1"})
    output = run_action(sandbox, "watch", TWO_HOSTS, status=1)
    assert "host-w-1 exited with status 1, a permanent error" in output
    assert len(sandbox.get_runs("arguments")) == 2
    assert (sandbox.root / "saved-on-sigterm").exists()


def test_healthy_run_resets_consecutive_count_but_not_total_count(sandbox):
    sandbox.write_files({"issnet-0": "polls:2+137 " * 9})
    options = ["--max-failures=2", "--healthy-after=0", "--max-total-failures=3"]
    output = run_action(sandbox, "watch", *options, status=137)
    assert output.count("Failure 1 of 2") == 3
    assert "stopped after 3 failures (--max-total-failures)" in output


def test_failed_requests_and_installations_are_counted(sandbox):
    sandbox.write_files(
        {"gcloud-create": "error", "provisioning": "FAILED", "install-1": "error " * 9}
    )
    output = run_action(sandbox, "watch", TWO_HOSTS, "--max-failures=3", status=1)
    assert "Failure 1 of 3: gcloud could not create the slice" in output
    assert "Failure 2 of 3: the request for slice is FAILED: no capacity, try later" in output
    assert "failed on host-w-1 with status 2:\nERROR: Failed to download jax" in output
    assert "The last: the installation failed" in output
    assert sandbox.get_runs("arguments") == []


def test_watch_recovers_from_failed_installation_and_query(sandbox):
    sandbox.write_files({"install-0": "error", "gcloud-list": "ok ok error"})
    output = run_action(sandbox, "watch")
    assert "Cannot query the state of slice (attempt 1 of 20)" in output
    assert len(sandbox.get_runs("arguments")) == 1
    assert get_slice_changes(sandbox) == ["create"]


@pytest.mark.parametrize(
    ("events", "expected_changes"),
    [
        pytest.param(
            {"issnet-0": "write:gcloud-list:user-deletes+143"},
            ["create", "delete"],
            id="while_running",
        ),
        pytest.param({"gcloud-create": "user-deletes"}, ["create", "delete"], id="during_request"),
        pytest.param({"issnet-0": "write:slice:SUSPENDING,USER,+143"}, ["create"], id="by_gcloud"),
    ],
)
def test_deletion_ends_watch(sandbox, events, expected_changes):
    sandbox.write_files(events)
    assert "was deleted, so it is not created again" in run_action(sandbox, "watch", status=1)
    assert get_slice_changes(sandbox) == expected_changes


def test_failing_queries_end_watch_without_changing_slice(sandbox):
    sandbox.write_files({"slice": "ACTIVE,,", "gcloud-list": "error ok" + " error" * 99})
    assert "cannot query the state" in run_action(sandbox, "watch", status=1)
    output = run_action(sandbox, "watch", status=75)
    assert "stopped after 20 failed queries" in output
    assert "To stop the billing" in output
    assert get_slice_changes(sandbox) == []


def test_separate_actions_start_one_process_and_watch_attaches_to_it(sandbox):
    for action in ("create", "setup"):
        sandbox.run_script("tpu.sh", action, *SLICE, ONE_HOST)
    sandbox.write_files({"issnet-0": "wait:release+polls:2+0", "repeat-ssh": ""})
    run_action(sandbox, "run")
    (sandbox.root / "repeat-ssh").unlink()
    other_run = ["run", *SLICE, "--", "--config=paper", "--workdir=gs://bucket/other"]
    assert "with other arguments" in sandbox.run_script("tpu.sh", *other_run, status=1)
    sandbox.write_files({"release": ""})
    assert "already running" in run_action(sandbox, "watch")
    assert len(sandbox.get_runs("arguments")) == 1


def test_unreachable_host_prevents_launch(sandbox):
    sandbox.run_script("tpu.sh", "create", *SLICE, TWO_HOSTS)
    sandbox.write_files({"hosts/1/unreachable": ""})
    assert "cannot query the hosts" in run_action(sandbox, "run", status=1)


def test_new_slice_installs_pinned_code_and_versions_until_refresh(sandbox):
    run_action(sandbox, "watch")
    sandbox.run_script("tpu.sh", "delete", *SLICE)
    sandbox.set_versions(code="second", jax="2")
    assert "this clone differs from the snapshot" in run_action(sandbox, "watch")
    run_action(sandbox, "watch", "--refresh=code")
    run_action(sandbox, "watch", "--refresh=all")
    assert sandbox.get_runs("code") == ["first", "first", "second", "second"]
    assert sandbox.get_runs("requirements") == ["jax==1", "jax==1", "jax==1", "jax==2"]


@pytest.mark.parametrize(
    ("slice_type", "memory_gib", "expected_hint"),
    [(ONE_HOST, 364, "give --disk=GIB"), (TWO_HOSTS, 182, "--cache=/dev/shm, which holds 91 GiB")],
)
def test_oversized_run_creates_nothing(sandbox, slice_type, memory_gib, expected_hint):
    sandbox.write_files({"large-run": ""})
    output = run_action(sandbox, "watch", slice_type, status=1)
    assert "needs 90 GiB" in output
    assert expected_hint in output
    assert sandbox.get_calls("issnet") == [
        ["estimate", "--available-disk=80", f"--available-memory={memory_gib}", *ARGUMENTS]
    ]
    assert get_slice_changes(sandbox) == []
    assert "billed" not in output


def test_unavailable_estimate_requires_skip_option(sandbox):
    sandbox.write_files({"estimate": "75"})
    assert "--skip-estimate" in run_action(sandbox, "create", status=75)
    assert get_slice_changes(sandbox) == []
    run_action(sandbox, "create", "--skip-estimate")
    assert len(sandbox.get_calls("issnet")) == 1


def test_cache_in_memory_is_subtracted_from_available_memory(sandbox):
    sandbox.write_files({"large-run": ""})
    run_action(sandbox, "watch", TWO_HOSTS, "--cache=/dev/shm")
    [estimate] = sandbox.get_calls("issnet", "estimate")
    assert estimate[1:3] == ["--available-disk=91", "--available-memory=91"]
    assert sandbox.get_runs("cache") == ["/dev/shm"] * 2


def test_disk_is_formatted_once_survives_preemption_and_is_deleted(sandbox):
    sandbox.write_files({"large-run": "", "issnet-0": PREEMPTION})
    output = run_action(sandbox, "watch", "--type=v6e-8", "--disk=200")
    [request] = sandbox.get_calls("gcloud", "compute", "disks", "create")
    assert {"--size=200GB", "--type=hyperdisk-balanced"} < set(request)
    assert len(sandbox.get_calls("sudo", "mkfs.ext4")) == 1
    assert len(sandbox.get_calls("sudo", "mount")) == 2
    assert sandbox.get_runs("cache") == [str(sandbox.root / "hosts/0/issnet-disk/cache")] * 2
    assert "and the disk slice-issnet-cache may still be billed" in output
    run_billing_command(sandbox, output)
    assert not (sandbox.root / "disk").exists()
    assert not (sandbox.root / "slice").exists()
