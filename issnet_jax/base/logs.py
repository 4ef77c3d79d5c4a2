"""Sends the package's log messages to the terminal or a file, for the duration of a block."""

import contextlib
import logging
import sys
from collections.abc import Iterator
from pathlib import Path

from tqdm import tqdm

_logger = logging.getLogger("issnet_jax")


class _TerminalHandler(logging.Handler):
    """Writes above any progress bar."""

    def emit(self, record: logging.LogRecord) -> None:
        tqdm.write(self.format(record), sys.stderr)


class _FileHandler(logging.FileHandler):
    def handleError(self, record: logging.LogRecord) -> None:
        """Ignores a full disk, which the run reports with an error of its own."""

    def close(self) -> None:
        with contextlib.suppress(OSError):
            super().close()


def silence_logging() -> None:
    """Keeps only errors, in a process that would repeat the messages of the primary one."""
    _logger.setLevel(logging.ERROR)


def log_to_terminal(level: int = logging.INFO) -> contextlib.AbstractContextManager[None]:
    """Returns a context in which messages of `level` and above go to standard error."""
    return _attach_handler(_TerminalHandler(level))


def log_to_file(path: Path) -> contextlib.AbstractContextManager[None]:
    """Returns a context in which every message is appended to `path`, with its time."""
    handler = _FileHandler(path, encoding="utf-8", errors="backslashreplace", delay=True)
    handler.setFormatter(logging.Formatter("%(asctime)s %(message)s", "%Y-%m-%d %H:%M:%S"))
    return _attach_handler(handler)


@contextlib.contextmanager
def _attach_handler(handler: logging.Handler) -> Iterator[None]:
    previous_level, was_propagating = _logger.level, _logger.propagate
    _logger.setLevel(logging.DEBUG)
    _logger.addHandler(handler)
    _logger.propagate = False
    try:
        yield
    finally:
        _logger.removeHandler(handler)
        _logger.setLevel(previous_level)
        _logger.propagate = was_propagating
        handler.close()
