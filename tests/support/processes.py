"""Runs the command in subprocesses, which communicate over loopback."""

import contextlib
import os
import socket
import subprocess
import sys
import tempfile
import time

import jax

TIMEOUT_SECONDS = 400  # far more than any of these runs needs: a hang must fail, not block


def find_free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def build_environment(device_count):
    return os.environ | {
        "JAX_PLATFORMS": "cpu",
        "PYTHONPATH": os.pathsep.join(sys.path),
        "JAX_DISABLE_MOST_OPTIMIZATIONS": "1",  # these runs are nearly all compilation
        "JAX_NUM_CPU_DEVICES": str(device_count),
        "JAX_COMPILATION_CACHE_DIR": jax.config.jax_compilation_cache_dir,
        "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0.2",
    }


class Cluster(contextlib.AbstractContextManager):
    """One process for each list of `flags`, with `device_count` virtual devices each.

    `get_variables` returns additional environment variables for a process index.
    """

    def __init__(
        self, *flags, device_count=2, get_variables=lambda index: {}, module="tests.support.command"
    ):
        cluster_flags = [f"--coordinator=127.0.0.1:{find_free_port()}", f"--processes={len(flags)}"]
        self.processes, self._logs = [], []
        for index, process_flags in enumerate(flags):
            distributed_flags = [*cluster_flags, f"--process={index}"] if len(flags) > 1 else []
            self._logs.append(log := tempfile.TemporaryFile("a+"))  # noqa: SIM115
            command = [sys.executable, "-m", module, *process_flags, *distributed_flags]
            variables = build_environment(device_count) | get_variables(index)
            self.processes.append(subprocess.Popen(command, env=variables, stdout=log, stderr=log))

    def __exit__(self, *exception):
        for process, log in zip(self.processes, self._logs, strict=True):
            process.kill()
            process.wait()
            log.close()

    @property
    def outputs(self):
        return [os.pread(log.fileno(), 10**7, 0).decode() for log in self._logs]

    def wait_until(self, condition):
        deadline = time.monotonic() + TIMEOUT_SECONDS
        while not condition():
            assert time.monotonic() < deadline, self.outputs
            assert all(process.poll() is None for process in self.processes), self.outputs
            time.sleep(0.01)

    def wait_for_exit(self):
        return [process.wait(TIMEOUT_SECONDS) for process in self.processes]


def run_cluster(*flags, expected_status=0, **options):
    """Runs a `Cluster` until each process exits with `expected_status`; returns their outputs."""
    with Cluster(*flags, **options) as cluster:
        assert cluster.wait_for_exit() == [expected_status] * len(flags), "\n".join(cluster.outputs)
        return cluster.outputs
