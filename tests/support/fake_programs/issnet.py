"""A fake issnet. Each process takes its behavior from the queue `issnet-WORKER`, by default `0`."""

import os
import signal
import sys

from fake_programs.process import (
    ROOT,
    append_record,
    exit_with_error,
    pop_event,
    read_file,
    run_program,
    wait_until,
    write_file,
)


def count_polls():
    return read_file(f"{ROOT}/calls").count("tpu_host.sh print_status")


def wait_for_polls(poll_count):
    """Returns when the launcher has started `poll_count` more queries of the hosts."""
    expected_count = count_polls() + poll_count
    wait_until(lambda: count_polls() >= expected_count)


def estimate_resources(words):
    """The run requires 90 GiB of disk if the file `large-run` exists, and otherwise none."""
    if status := pop_event("estimate"):
        return int(status)
    available_gib = int(words[1].removeprefix("--available-disk="))
    if available_gib < 90 and os.path.exists(f"{ROOT}/large-run"):
        exit_with_error(f"each host needs 90 GiB of disk, but has {available_gib} GiB")


def record_run(words):
    requirements = read_file("../issnet-venv/installed") or read_file("installed")
    record = {
        "arguments": words,
        "cache": os.environ.get("ISSNET_CACHE"),
        "code": read_file("configs/paper.py"),
        "requirements": requirements.strip(),
    }
    append_record("runs", record)


def exit_on_sigterm(*_):
    write_file(f"{ROOT}/saved-on-sigterm")
    sys.exit(143)


def run_issnet(words):
    """Performs an event: steps joined by `+`, of which the last is the exit status."""
    if words[0] == "estimate":
        return estimate_resources(words)
    if "--jobs" in words:
        return print(read_file(f"{ROOT}/jobs"))
    signal.signal(signal.SIGTERM, exit_on_sigterm)
    worker = os.environ.get("FAKE_WORKER", "0")
    *steps, status = pop_event(f"issnet-{worker}", "0").split("+")
    record_run(words)
    print(f"last output of worker {worker}", file=sys.stderr, flush=True)
    for step in steps:
        match step.split(":"):
            case ["polls", poll_count]:
                wait_for_polls(int(poll_count))
            case ["write", filename, text]:
                write_file(f"{ROOT}/{filename}", text)
            case ["wait", filename]:
                wait_until(os.path.exists, f"{ROOT}/{filename}")
            case ["signal", name]:  # to the batch script, or to the pod's first process
                os.kill(int(read_file(f"{ROOT}/parent-pid")), signal.Signals[name])
            case _:
                raise ValueError(step)
    if status == "137":
        os.kill(os.getpid(), signal.SIGKILL)
    return int(status)


if __name__ == "__main__":
    run_program({"issnet": run_issnet})
