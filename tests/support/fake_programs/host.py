"""Fakes of a TPU host's package installer and disk tools. The working directory is its home."""

import os

from fake_programs.process import (
    ROOT,
    exit_with_error,
    pop_event,
    read_file,
    run_program,
    write_file,
)


def run_python(words):
    """Runs pip or uv. The file `latest-requirements` is what the package index resolves to."""
    if words[1:3] == ["uv", "venv"]:
        os.makedirs(f"{words[-1]}/bin")
    elif words[1:4] == ["uv", "pip", "compile"]:
        write_file(
            words[words.index("--output-file") + 1], read_file(f"{ROOT}/latest-requirements")
        )
    elif words[1:4] == ["uv", "pip", "install"]:
        if pop_event(f"install-{os.environ['FAKE_WORKER']}") == "error":
            exit_with_error("Failed to download jax", 2)
        constraints = read_file(words[words.index("--constraints") + 1])
        installed = constraints.strip() or read_file(f"{ROOT}/latest-requirements")
        write_file("issnet-venv/installed", installed)
        os.symlink(f"{ROOT}/bin/issnet", "issnet-venv/bin/issnet")


def list_block_devices(words):
    """The boot disk /dev/sda has the data disk's size, and a partition table."""
    size_bytes = int(read_file(f"{ROOT}/disk").split()[1]) * 2**30
    print(f"/dev/loop0 4096\n/dev/sda {size_bytes}")
    if os.path.exists("attached"):
        print(f"/dev/sdb {size_bytes}")


def run_sudo(words):
    """Emulates the command, and never runs it."""
    filesystem = f"{ROOT}/disk-filesystem"
    match words:
        case ["blkid", "--label", _]:
            return print("/dev/sdb") if os.path.exists(filesystem) else 2
        case ["blkid", "--probe", device]:
            return 0 if device == "/dev/sda" or os.path.exists(filesystem) else 2
        case ["mkfs.ext4", *_, "/dev/sdb"]:
            write_file(filesystem)
        case ["mount", "/dev/sdb", _] if os.path.exists(filesystem):
            write_file("mounted")
        case ["chown", _, "issnet-disk"] | ["loginctl", "enable-linger", _]:
            pass
        case _:
            exit_with_error(f"unexpected command {words}")


def check_mountpoint(words):
    return 0 if os.path.exists("mounted") else 32


if __name__ == "__main__":
    run_program(
        {
            "python3": run_python,
            "lsblk": list_block_devices,
            "sudo": run_sudo,
            "mountpoint": check_mountpoint,
        }
    )
