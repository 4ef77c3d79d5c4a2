"""Output files that users may edit afterwards.

A hidden receipt file next to each holds its digest, and the output is replaced only if it matches.
"""

import contextlib
from collections.abc import Iterator
from pathlib import Path

from issnet_jax.base.errors import UserError
from issnet_jax.base.files import get_cache_directory, write_atomically
from issnet_jax.base.hashing import compute_file_digest


def _get_receipt_path(path: Path) -> Path:
    return path.with_name(f".{path.name}.issnet")


def _is_unedited(path: Path) -> bool:
    receipt, digest = _get_receipt_path(path), compute_file_digest(path)
    if receipt.is_file() and digest.encode() in receipt.read_bytes().split():
        return True
    return (get_cache_directory() / "written" / digest).exists()  # the receipts of format version 1


def validate_replaceable(path: Path) -> None:
    """Raises a UserError unless `path` is missing, empty, or an unedited output of issnet."""
    if path.exists() and not path.is_file():
        raise UserError(f"{path} is not a regular file. Specify a file as the output.")
    if path.exists() and path.stat().st_size and not _is_unedited(path):
        raise UserError(
            f"{path} was edited, or issnet did not write it, so it is left as it is. Move it, or "
            "specify another file."
        )


@contextlib.contextmanager
def replace_output(path: Path) -> Iterator[Path]:
    """Yields a temporary path that replaces `path`, as `write_atomically` does.

    Raises a UserError instead if `path` was edited, even while the block ran.
    """
    with write_atomically(path) as temporary_path:
        yield temporary_path
        validate_replaceable(path)
        # The old digest stays valid, in case the process is killed before the file is replaced.
        digests = [compute_file_digest(file) for file in (temporary_path, path) if file.exists()]
        with write_atomically(_get_receipt_path(path)) as receipt:
            receipt.write_text("\n".join(digests) + "\n")
