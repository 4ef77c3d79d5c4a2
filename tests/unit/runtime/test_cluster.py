"""Connecting processes, and sending the primary process's results to the others."""

import socket

import jax
import numpy as np
import pytest
from jax.experimental import multihost_utils
from numpy.testing import assert_array_equal

from issnet_jax.base.errors import TransientError
from issnet_jax.main import main
from issnet_jax.runtime import cluster, distributed
from tests.support.processes import find_free_port


@pytest.fixture
def initialize_calls(monkeypatch):
    calls = []
    monkeypatch.setattr(jax.distributed, "initialize", lambda *_, **options: calls.append(options))
    return calls


def run_process_0(coordinator):
    return main(["--config=demo", f"--coordinator={coordinator}", "--processes=2", "--process=0"])


def test_connect_processes_coordinator_binds_only_named_address(
    initialize_calls, monkeypatch, caplog
):
    loopback = socket.getaddrinfo("127.0.0.1", port := find_free_port(), type=socket.SOCK_STREAM)
    monkeypatch.setattr(socket, "getaddrinfo", lambda *_, **options: loopback)
    cluster.connect_processes(None, f"node0:{port}", 2, 0)
    assert initialize_calls[0]["coordinator_bind_address"] == f"node0:{port}"
    assert "node0 resolves to 127.0.0.1 on this host" in caplog.text


def test_main_unresolved_or_busy_coordinator_exits_75(initialize_calls, monkeypatch, capsys):
    with socket.create_server(("127.0.0.1", 0)) as server:
        assert run_process_0(f"127.0.0.1:{server.getsockname()[1]}") == 75
    assert "process 0 cannot listen at 127.0.0.1" in capsys.readouterr().err

    def fail_resolution(*arguments, **options):
        raise socket.gaierror(socket.EAI_AGAIN, "Temporary failure in name resolution")

    monkeypatch.setattr(socket, "getaddrinfo", fail_resolution)
    assert run_process_0("node0:8476") == 75
    assert "cannot resolve node0" in capsys.readouterr().err
    assert not initialize_calls


def test_main_tpu_coordinator_timeout_exits_75(monkeypatch, capsys):
    from jax._src.clusters.cloud_tpu_cluster import BaseTpuCluster

    def initialize(*arguments, **options):
        BaseTpuCluster.wait_for_coordinator("worker-0", timeout_secs=0)  # makes no lookup

    monkeypatch.setattr(jax.distributed, "initialize", initialize)
    assert main(["--config=demo", "--distributed"]) == 75
    assert "Failed to recognize coordinator address worker-0" in capsys.readouterr().err


@pytest.fixture
def chunks(monkeypatch):
    """Records the chunks that the primary of 64 processes sends, and replays them to another."""
    sent = []

    def broadcast_one_to_all(words):
        if distributed.is_primary():
            sent.append(words)
            return words
        assert (words.shape, words.any()) == (sent[0].shape, False)
        return sent.pop(0)

    monkeypatch.setattr(multihost_utils, "broadcast_one_to_all", broadcast_one_to_all)
    monkeypatch.setattr(distributed, "_group", distributed._ProcessGroup(count=64))
    return sent


@pytest.mark.parametrize("byte_count", [0, 3300, 4096, 2**24, 40_000_001])
def test_run_on_primary_result_is_broadcast_in_bounded_chunks(chunks, byte_count):
    array = np.random.default_rng(byte_count).integers(256, size=byte_count, dtype=np.uint8)
    get_result = distributed.run_on_primary(lambda: {"array": array})
    assert_array_equal(get_result()["array"], array)
    assert max(chunk.nbytes for chunk in chunks) <= 2**24
    distributed._group.index = 63
    assert_array_equal(get_result()["array"], array)
    assert not chunks


def test_run_on_primary_transient_error_is_transient_on_all_processes(chunks):
    @distributed.run_on_primary
    def read_record():
        raise TransientError("The bucket is unavailable.")

    for distributed._group.index in (0, 63):
        with pytest.raises(TransientError, match="The bucket is unavailable"):
            read_record()


@pytest.mark.parametrize(
    ("code", "expected"),
    [("UNAVAILABLE", TransientError), ("RESOURCE_EXHAUSTED", jax.errors.JaxRuntimeError)],
)
def test_synchronize_exit_device_error_is_transient_unless_deterministic(chunks, code, expected):
    with pytest.raises(expected, match=code), distributed.synchronize_exit():
        raise jax.errors.JaxRuntimeError(f"{code}: the collective failed")
