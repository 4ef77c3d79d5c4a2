"""Process-wide settings for the command's output."""

import io
import logging
import sys
import threading
import warnings

from tqdm import tqdm


def configure_output() -> None:
    """Silences the libraries' irrelevant messages, and lets any file name be printed."""
    # Pillow warns of sizes under issnet's own limit, and of errors in unused metadata.
    warnings.filterwarnings("ignore", module="PIL")
    logging.getLogger("PIL").setLevel(logging.CRITICAL)
    logging.getLogger("gcsfs").setLevel(logging.CRITICAL)  # a traceback for each failed request
    # tqdm's default lock is a named semaphore, which Python reports as leaked after every error.
    tqdm.set_lock(threading.RLock())
    if isinstance(sys.stdout, io.TextIOWrapper):  # a file name may not be valid Unicode
        sys.stdout.reconfigure(errors="backslashreplace")
