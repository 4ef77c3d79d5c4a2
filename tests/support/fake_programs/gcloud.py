"""A fake gcloud that follows the source of Google Cloud SDK 588.

A TPU host is the directory hosts/INDEX, and SSH runs bash in it. The file `slice` holds the queued
resource's state and its initiator. The queue `gcloud-VERB` injects an event into each call of VERB.
"""

import os
import sys

from fake_programs.process import (
    ROOT,
    exit_with_error,
    parse_flags,
    pop_event,
    read_file,
    run_program,
    wait_until,
    write_file,
)

SLICE, NODE, DISK, HOSTS = f"{ROOT}/slice", f"{ROOT}/node", f"{ROOT}/disk", f"{ROOT}/hosts"
STATE_FORMAT = (
    'value[separator=","](state.state,state.stateInitiator,state.failedData.error.message)'
)


def create_slice(flags, positionals):
    if os.path.exists(SLICE):
        exit_with_error("ALREADY_EXISTS")
    host_count = 1 if int(flags["accelerator-type"].rpartition("-")[2]) <= 8 else 2
    if "data-disk" in flags:
        source = f"projects/my-project/zones/{flags['zone']}/disks/{read_file(DISK).split()[0]}"
        if flags["data-disk"] != f"source={source},mode=read-write" or host_count > 1:
            exit_with_error(f"INVALID_ARGUMENT: {flags['data-disk']}")
    write_file(SLICE, "WAITING_FOR_RESOURCES,,")
    write_file(NODE, "READY")
    for index in range(host_count):
        os.makedirs(f"{HOSTS}/{index}")
        if "data-disk" in flags:
            write_file(f"{HOSTS}/{index}/attached")


def list_slices(flags, positionals):
    assert flags["format"] == STATE_FORMAT
    if os.path.exists(SLICE):
        row = read_file(SLICE)
        print(row)
        if row.startswith("WAITING_FOR_RESOURCES"):
            is_failed = pop_event("provisioning") == "FAILED"
            write_file(SLICE, "FAILED,,no capacity, try later" if is_failed else "ACTIVE,,")
        elif row.startswith("SUSPENDING"):
            write_file(SLICE, row.replace("SUSPENDING", "SUSPENDED"))


def delete_slice(flags, positionals):
    if not os.path.exists(SLICE):
        exit_with_error("NOT_FOUND")
    if "force" not in flags and read_file(SLICE).startswith("ACTIVE"):
        exit_with_error("FAILED_PRECONDITION: the queued resource has nodes")
    os.unlink(SLICE)
    os.unlink(NODE)
    os.rename(HOSTS, f"{ROOT}/deleted-hosts-{os.getpid()}")  # a process may still be writing in it


def describe_node(flags, positionals):
    if not os.path.exists(NODE):
        exit_with_error("NOT_FOUND")
    print(read_file(NODE))


def select_hosts(worker):
    if read_file(NODE) != "READY":
        exit_with_error("the TPU is missing or in an unusable state")
    hosts = sorted(os.listdir(HOSTS))
    if worker != "all" and int(worker) >= len(hosts):
        exit_with_error("Invalid value for [--worker]")
    return hosts if worker == "all" else [hosts[int(worker)]]


def wait_for_process(pid):
    return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])


def count_runs():
    return read_file(f"{ROOT}/runs").count("\n")


def run_ssh(flags, positionals):
    """Runs on the workers concurrently, and returns the first nonzero status in worker order."""
    hosts = select_hosts(flags["worker"])
    reachable_hosts = [host for host in hosts if not os.path.exists(f"{HOSTS}/{host}/unreachable")]
    expected_run_count = count_runs() + len(hosts)
    # gcloud repeats the command when SSH loses its connection.
    for _ in range(2 if os.path.exists(f"{ROOT}/repeat-ssh") else 1):
        pids = {}
        for host in reachable_hosts:
            print(f"SSH: Attempting to connect to worker {host}...", file=sys.stderr)
            environment = {
                "FAKE_ROOT": ROOT,
                "FAKE_WORKER": host,
                "HOME": f"{HOSTS}/{host}",
                "PATH": os.environ["PATH"],
            }
            os.chdir(environment["HOME"])
            pids[host] = os.posix_spawnp("bash", ["bash", "-c", flags["command"]], environment)
        statuses = [wait_for_process(pids[host]) if host in pids else 255 for host in hosts]
    if "tpu_host.sh start_run" in flags["command"] and not any(statuses):
        # The tests poll every 10 ms, which must not race with the start of the fake issnet.
        wait_until(lambda: count_runs() >= expected_run_count)
    return next(filter(None, statuses), 0)


def run_scp(flags, positionals):
    hosts = select_hosts(flags["worker"])
    if len(hosts) > 1:
        exit_with_error("SSH Key is not present in the SSH agent.")
    os.execvp("cp", ["cp", positionals[0], f"{HOSTS}/{hosts[0]}"])


def create_disk(flags, positionals):
    if os.path.exists(DISK):
        exit_with_error("the resource already exists")
    write_file(DISK, f"{positionals[0]} {flags['size'].removesuffix('GB')}")


def list_disks(flags, positionals):
    if os.path.exists(DISK):
        disk_name, size_gib = read_file(DISK).split()
        if flags["filter"] == f"name~^{disk_name}$":
            print(size_gib)


def delete_disk(flags, positionals):
    if os.path.exists(f"{HOSTS}/0/attached") or read_file(DISK).split()[0] != positionals[0]:
        exit_with_error("the disk is in use or missing")
    os.unlink(DISK)


# command: (function, required flags, optional flags)
COMMANDS = {
    "tpus queued-resources create": (
        create_slice,
        "zone node-id accelerator-type runtime-version",
        "spot data-disk",
    ),
    "tpus queued-resources list": (list_slices, "zone", "filter format"),
    "tpus queued-resources delete": (delete_slice, "zone", "force"),
    "tpus tpu-vm describe": (describe_node, "zone", "format"),
    "tpus tpu-vm ssh": (run_ssh, "zone worker command", "ssh-flag"),
    "tpus tpu-vm scp": (run_scp, "zone worker", ""),
    "disks create": (create_disk, "zone", "size type"),
    "disks list": (list_disks, "", "zones filter format"),
    "disks delete": (delete_disk, "zone", ""),
}


def run_gcloud(words):
    if words == ["config", "get", "project"]:
        return print("my-project")
    command_length = 4 if words[1] == "tpus" else 3
    function, required, optional = COMMANDS[" ".join(words[1:command_length])]
    parsed = parse_flags(words[command_length:], required, f"{optional} project quiet")
    event = pop_event(f"gcloud-{words[command_length - 1]}")
    if event == "error":
        exit_with_error("UNAVAILABLE")
    if event == "user-deletes":  # the user's `delete` completes just before this call takes effect
        assert wait_for_process(os.posix_spawn(f"{ROOT}/delete-command", ["sh"], os.environ)) == 0
    return function(*parsed)


if __name__ == "__main__":
    run_program({"gcloud": run_gcloud})
