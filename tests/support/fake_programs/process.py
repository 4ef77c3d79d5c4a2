"""The code that all fake programs share: the state directory, the call log and flag parsing.

The tests start hundreds of these processes. So this module and the frequently called fakes avoid
pathlib, json, shutil and subprocess, whose imports would triple the time of each call.
"""

import os
import sys
import time

ROOT = os.environ["FAKE_ROOT"]
TIMEOUT_SECONDS = 60  # so that a failed test leaves no process


def read_file(path):
    """Returns the text of `path`, or "" if there is no such file."""
    try:
        with open(path) as file:
            return file.read()
    except FileNotFoundError:
        return ""


def write_file(path, text=""):
    """Replaces `path` atomically."""
    with open(f"{path}.{os.getpid()}", "w") as file:
        file.write(text)
    os.rename(file.name, path)


def append_record(filename, record):
    """Appends a Python literal as one line, which `Sandbox.read_records` parses."""
    with open(f"{ROOT}/{filename}", "ab", buffering=0) as file:
        file.write(f"{record!r}\n".encode())


def run_program(programs):
    """Logs the call in `sys.argv` and exits with the result of `programs[NAME](words)`."""
    name, *words = sys.argv[1:]
    append_record("calls", [name, *words])
    sys.exit(programs[name](words))


def exit_with_error(message, status=1):
    print(f"ERROR: {message}", file=sys.stderr)
    sys.exit(status)


def wait_until(condition, *arguments):
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while not condition(*arguments):
        if time.monotonic() > deadline:
            exit_with_error("timeout", 99)
        time.sleep(0.03)


def parse_flags(words, required="", optional=""):
    """Returns the `--name[=value]` words as a dict and the other words as a list.

    Args:
        words: the command's arguments.
        required: the space-separated names of the flags that must be present.
        optional: the names of the other valid flags. Any further flag is a usage error.
    """
    flags = dict(word[2:].partition("=")[::2] for word in words if word.startswith("--"))
    if unknown := flags.keys() - {*required.split(), *optional.split()}:
        exit_with_error(f"unrecognized arguments: {sorted(unknown)}", 2)
    if missing := set(required.split()) - flags.keys():
        exit_with_error(f"missing arguments: {sorted(missing)}", 2)
    return flags, [word for word in words if not word.startswith("--")]


def pop_event(queue_name, default=None):
    """Removes and returns the first word of the file `queue_name`, or `default` if it is empty."""
    path = f"{ROOT}/{queue_name}"
    events = read_file(path).split()
    if not events:
        return default
    write_file(path, " ".join(events[1:]))
    return events[0]
