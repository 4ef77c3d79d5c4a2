import errno
import fcntl
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from issnet_jax.base.locks import lock_file, raise_contention_error

HOLD_FLOCK = """
import fcntl, sys
fcntl.flock(file := open(sys.argv[1], "a"), fcntl.LOCK_EX)
print(flush=True)
sys.stdin.read()
"""


def acquire_lock(path, on_contention=raise_contention_error):
    with lock_file(path, on_contention) as is_locked:
        return is_locked


def patch_flock(monkeypatch, error_number):
    def raise_error(*arguments):
        raise OSError(error_number, os.strerror(error_number))

    monkeypatch.setattr(fcntl, "flock", raise_error)


def test_lock_file_flock_of_other_process_waits_until_it_is_killed(tmp_path):
    command = [sys.executable, "-c", HOLD_FLOCK, tmp_path / "lock"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        assert acquire_lock(tmp_path / "lock", process.kill)
    assert process.returncode == -9


def test_lock_file_held_excludes_other_thread(tmp_path):
    with lock_file(tmp_path / "lock"), ThreadPoolExecutor(1) as pool:
        assert isinstance(pool.submit(acquire_lock, tmp_path / "lock").exception(), BlockingIOError)
    assert acquire_lock(tmp_path / "lock")


def test_lock_file_without_write_access_still_locks(tmp_path, monkeypatch):
    (tmp_path / "lock").touch(0o444)
    monkeypatch.setattr(os, "access", lambda path, mode: False)  # file modes would not bind root
    with lock_file(tmp_path / "lock"), pytest.raises(BlockingIOError):
        acquire_lock(tmp_path / "lock")


@pytest.mark.parametrize("error_number", [errno.ENOLCK, errno.ENOSYS, errno.EOPNOTSUPP])
def test_lock_file_unsupported_runs_unlocked(tmp_path, monkeypatch, error_number):
    patch_flock(monkeypatch, error_number)
    with lock_file(tmp_path / "lock") as is_locked:
        assert (is_locked, acquire_lock(tmp_path / "lock")) == (False, False)
    assert os.listdir(tmp_path) == ["lock"]


def test_lock_file_io_error_is_raised(tmp_path, monkeypatch):
    patch_flock(monkeypatch, errno.EIO)
    with pytest.raises(OSError, match="Input/output error"):
        acquire_lock(tmp_path / "lock")
