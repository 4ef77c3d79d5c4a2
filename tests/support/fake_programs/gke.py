"""A fake Docker, and a fake `gcluster job` that follows the source of Cluster Toolkit 1.111.

An image is a directory under `images`, and is copied to `registry` by a push. A submitted workload
runs at once as one pod, and its final state is written to the file `workload`.
"""

import os
import re
import shutil
import signal
import subprocess
from pathlib import Path

from fake_programs.process import exit_with_error, parse_flags, pop_event, run_program

ROOT = Path(os.environ["FAKE_ROOT"])
WORKLOAD = ROOT / "workload"


def get_image_directory(store, reference):
    return ROOT / store / reference.replace("/", "_")


def build_image(words):
    """Follows the Dockerfile's COPY lines, and installs its constraints or the latest versions."""
    flags, [context] = parse_flags(words, "tag build-arg", "platform no-cache")
    if pop_event("docker-build") == "error":
        exit_with_error("Failed to download jax")
    image = get_image_directory("images", flags["tag"])
    image.mkdir(parents=True)
    dockerfile = (ROOT / context / "Dockerfile").read_text()
    for sources in re.findall(r"^COPY (.+) \./$", dockerfile, re.MULTILINE):
        for source in sources.split():
            if source.endswith("/"):
                shutil.copytree(ROOT / context / source, image, symlinks=True, dirs_exist_ok=True)
            else:
                shutil.copy(ROOT / context / source, image)
    constraints = (image / re.search(r"--constraint (\S+)", dockerfile)[1]).read_text()
    (image / "installed").write_text(constraints or (ROOT / "latest-requirements").read_text())


def run_docker(words):
    if words[0] == "build":
        build_image(words[1:])
    elif words[0] == "run":
        _, [reference] = parse_flags(words[1 : words.index("-m")], "", "rm platform entrypoint")
        print((get_image_directory("images", reference) / "installed").read_text())
    else:
        [reference] = words[1:]
        source, target = (get_image_directory(store, reference) for store in ("images", "registry"))
        shutil.copytree(source, target, symlinks=True)


def run_pod(command, image):
    """Evaluates `command` in bash, and forwards SIGTERM to its process group, as gcluster does."""
    # Kubernetes expands $(NAME), and reduces $$ to $, in a container's command.
    command = command.replace("$(HOSTNAME)", "pod").replace("$$", "$")
    (ROOT / "parent-pid").write_text(str(os.getpid()))
    signal.signal(signal.SIGTERM, lambda *_: os.killpg(pod.pid, signal.SIGTERM))
    pod = subprocess.Popen(["bash", "-c", command], cwd=image, process_group=0)
    status = pod.wait()
    return status if status >= 0 else 128 - status


def submit_workload(flags):
    if WORKLOAD.exists():
        exit_with_error(f"job with name '{flags['name']}' already exists")
    retryable_statuses = [int(status) for status in flags["restart-on-exit-codes"].split(",")]
    if len(flags["name"]) > 28 or not all(0 < status < 256 for status in retryable_statuses):
        exit_with_error("invalid --name or --restart-on-exit-codes")
    for _ in range(1 + int(flags.get("restarts", 1))):
        status = run_pod(flags["command"], get_image_directory("registry", flags["image"]))
        if status not in retryable_statuses:
            break
    WORKLOAD.write_text("Failed" if status else "Completed")


def run_gcluster(words):
    _, verb, *words = words
    required, optional = {
        "submit": (
            "name compute-type command image",
            "topology service-account restarts restart-on-exit-codes grace-period "
            "gke-ttl-after-finished gke-disable-parallel-containers",
        ),
        "list": ("", ""),
        "logs": ("", "follow"),
        "cancel": ("", ""),
    }[verb]
    flags, positionals = parse_flags(words, f"{required} cluster location project", optional)
    if len(positionals) != (verb in ("logs", "cancel")):
        exit_with_error(f"unexpected arguments {positionals}")
    if verb == "submit":
        submit_workload(flags)
    elif verb == "cancel":
        WORKLOAD.unlink()
    else:
        print(WORKLOAD.read_text())


if __name__ == "__main__":
    run_program({"docker": run_docker, "gcluster": run_gcluster})
