"""`tune_process` and the command's exit, each in a subprocess."""

import os
import platform
import subprocess
import sys

import pytest

from tests.support.processes import build_environment
from tests.support.runs import build_arguments

PROGRAM = """
import issnet_jax, jax
issnet_jax.tune_process()
jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
jax.monitoring.register_event_listener(lambda event, **_: print(event))
print("answer", jax.jit(lambda x: x * 21)(2))
"""


def run_and_check_cache_hit(cache, **variables):
    variables = os.environ | {"ISSNET_CACHE": str(cache), **variables}
    command = [sys.executable, "-c", PROGRAM]
    result = subprocess.run(command, env=variables, capture_output=True, text=True, check=True)
    assert "answer 42" in result.stdout
    assert "Warning" not in result.stderr
    return "cache_hits" in result.stdout


def test_tune_process_caches_programs_and_replaces_truncated_entry(tmp_path):
    assert [run_and_check_cache_hit(tmp_path) for _ in range(2)] == [False, True]
    (entry,) = tmp_path.glob("compiled-*/*-cache")
    assert entry.parent.stat().st_mode & 0o777 == 0o700
    entry.write_bytes(entry.read_bytes()[:100])
    assert [run_and_check_cache_hit(tmp_path) for _ in range(2)] == [False, True]


def test_tune_process_world_writable_cache_is_ignored(tmp_path):
    run_and_check_cache_hit(tmp_path)
    next(tmp_path.glob("compiled-*")).chmod(0o777)
    assert not run_and_check_cache_hit(tmp_path)


def test_tune_process_configured_cache_is_kept(tmp_path):
    run_and_check_cache_hit(tmp_path, JAX_COMPILATION_CACHE_DIR=str(tmp_path / "custom"))
    assert [path.parent.name for path in tmp_path.glob("*/*-cache")] == ["custom"]


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="only glibc's allocator is set")
def test_tune_process_heap_growth_releases_free_blocks():
    # The heap is fragmented on purpose: whether a real step fragments it depends on its layout.
    program = """
import issnet_jax, re, time
issnet_jax.tune_process()
BLOCK_BYTES = 2**27

def count_resident_blocks():
    status = open("/proc/self/status").read()
    return 1024 * int(re.findall(r"RssAnon:\\s*(\\d+)", status)[0]) / BLOCK_BYTES

start = count_resident_blocks()
freed, barrier = b"x" * (3 * BLOCK_BYTES), b"x" * BLOCK_BYTES
del freed
larger = b"x" * (4 * BLOCK_BYTES)
for _ in range(3000):  # a background thread trims the heap
    if count_resident_blocks() - start < 5.5:
        break
    time.sleep(0.01)
print(count_resident_blocks() - start)
"""
    block_count = subprocess.check_output([sys.executable, "-c", program])
    assert float(block_count) == pytest.approx(5, abs=0.5)  # 8 with the freed blocks


def test_command_sigint_does_not_wait_for_running_episodes(workdir, tiny_root):
    flags = build_arguments(
        tiny_root, workdir, "finetune.methods=finetune", "finetune.episodes_at_once=1"
    )
    program = f"""
import signal, sys, threading
from issnet_jax import main
from issnet_jax.evaluation import image_episodes

def interrupt_and_block(*arguments):
    signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
    threading.Event().wait()

signal.signal(signal.SIGINT, signal.default_int_handler)
interrupt_and_block.lower = image_episodes.fit_and_score.lower
image_episodes.fit_and_score, sys.argv[1:] = interrupt_and_block, {flags}
main.command()
"""
    command = [sys.executable, "-c", program]
    result = subprocess.run(command, env=build_environment(1), capture_output=True, timeout=300)
    assert (result.returncode, b"Traceback" in result.stderr) == (130, False)
    assert result.stderr.splitlines()[-1].startswith(b"issnet: interrupted.")
