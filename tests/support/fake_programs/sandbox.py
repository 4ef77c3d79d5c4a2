"""Runs the scripts in launch/ from a minimal clone, with the fake programs on PATH."""

import ast
import os
import shlex
import shutil
import subprocess
import sys

from tests.support.paths import PROJECT_DIRECTORY, SUPPORT_DIRECTORY

PROGRAMS = {
    "gcloud": ["gcloud"],
    "gke": ["docker", "gcluster"],
    "host": ["lsblk", "mountpoint", "python3", "sudo"],
    "issnet": ["issnet"],
    "slurm": ["sbatch", "scancel", "scontrol", "srun"],
}
# Arguments that a shell, YAML or Kubernetes would change.
ARGUMENTS = [
    "--config=paper",
    "--workdir=gs://bucket/my run",
    "--config.data.targets=targets/*",
    '--config.name=it\'s  "$(touch x)" `touch x`; $HOME $$ $(HOSTNAME) \\ & ~ é\n{a,b}: #!',
    "~",
    "",
]


class Sandbox:
    """The fakes' state directory, which is also the scripts' home and working directory."""

    def __init__(self, root):
        self.root = root
        self.clone = root / "my clone"
        shutil.copytree(PROJECT_DIRECTORY / "launch", self.clone / "launch")
        (self.clone / "issnet_jax/configs").mkdir(parents=True)
        (self.clone / "configs").symlink_to("issnet_jax/configs")
        for filename in ("pyproject.toml", "README.md", "LICENSE"):
            (self.clone / filename).touch()
        self.set_versions(code="first", jax="1")
        self.write_files({"calls": "", "runs": ""})

        (root / "bin").mkdir()
        for module, names in PROGRAMS.items():
            command = shlex.join([sys.executable, "-S", "-m", f"fake_programs.{module}"])
            for name in names:
                line = (
                    f'PYTHONPATH={shlex.quote(str(SUPPORT_DIRECTORY))} exec {command} {name} "$@"'
                )
                self.write_script(f"bin/{name}", line)
        self.write_script("bin/hostname", 'echo "host-w-$FAKE_WORKER"')
        # Nothing else is inherited, so that no script can find credentials or the real issnet.
        self.environment = {
            "FAKE_ROOT": str(root),
            "HOME": str(root),
            "TMPDIR": str(root),
            "PATH": f"{root}/bin:{os.defpath}",
        }

    def write_script(self, filename, line):
        (self.root / filename).write_text(f"#!/bin/sh\n{line}\n")
        (self.root / filename).chmod(0o755)

    def write_files(self, texts):
        """Writes the fakes' state files or event queues, given as {filename: text}."""
        for filename, text in texts.items():
            (self.root / filename).write_text(text)

    def set_versions(self, code, jax):
        """Sets the clone's code and the latest version of JAX in the package index."""
        (self.clone / "configs/paper.py").write_text(code)
        self.write_files({"latest-requirements": f"jax=={jax}\n"})

    def run_script(self, script, *words, status=0):
        """Runs launch/`script`, asserts its exit `status`, and returns all of its output."""
        process = subprocess.run(
            [self.clone / "launch" / script, *words],
            env=self.environment,
            cwd=self.root,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            timeout=120,
        )
        assert process.returncode == status, process.stdout
        return process.stdout

    def read_records(self, filename):
        lines = (self.root / filename).read_text().splitlines()
        return [ast.literal_eval(line) for line in lines]

    def get_calls(self, program, *prefix):
        """Returns the arguments of each call of `program` that starts with the words `prefix`."""
        calls = [words for name, *words in self.read_records("calls") if name == program]
        return [words for words in calls if words[: len(prefix)] == list(prefix)]

    def get_runs(self, field):
        """Returns `field` (arguments, cache, code or requirements) of each issnet process."""
        return [record[field] for record in self.read_records("runs")]
