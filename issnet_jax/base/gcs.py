"""Requests to Google Cloud Storage, retried through an outage. The only importer of gcsfs.

A `key` is BUCKET/NAME, without the scheme.
"""

import contextlib
import functools
import logging
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from issnet_jax.base.errors import TransientError, UserError

log = logging.getLogger(__name__)

SCHEME = "gs://"
TRANSFER_THREADS = 32
OUTAGE_TIMEOUT_SECONDS = 600
_RETRY_DELAY_SECONDS = 5
# gcsfs makes two more requests to split a download, which is faster only for a large object.
_MIN_SPLIT_BYTES = 2**26


class ObjectInfo(NamedTuple):
    size: int
    mtime_ns: int


# By name under a directory. A directory's value is None; a file that is the key itself has "".
type ObjectListing = dict[str, ObjectInfo | None]


class _Outage:
    """The time since requests began to fail, which all threads share."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._start: float | None = None

    def record_failure(self, key: str, error: Exception) -> bool:
        """Returns whether the request for `key` should be repeated."""
        with self._lock:
            if self._start is None:
                self._start = time.monotonic()
                log.warning(
                    f"{SCHEME}{key} is unavailable ({error!r}). Retrying for up to "
                    f"{OUTAGE_TIMEOUT_SECONDS // 60} minutes."
                )
            return time.monotonic() - self._start < OUTAGE_TIMEOUT_SECONDS

    def record_success(self) -> None:
        with self._lock:
            self._start = None


_outage = _Outage()


def parse_url(url: str) -> str:
    """Returns the key of `url`."""
    key = url.removeprefix(SCHEME).rstrip("/")
    if not _is_safe_name(key):
        raise UserError(f"Invalid URL {url}: it must have the form {SCHEME}BUCKET/DIRECTORY.")
    return key


def list_objects(key: str, *, recursive: bool = True) -> ObjectListing:
    """Returns the objects at or under `key`; unless `recursive`, only its direct children."""

    def request_listing(client: Any) -> list[dict[str, Any]]:
        if recursive:
            return list(client.find(key, detail=True).values())
        with contextlib.suppress(FileNotFoundError):
            return client.ls(key, detail=True)
        return []

    return _convert_listing(_send_request(key, request_listing), key)


def list_by_prefix(key: str) -> ObjectListing:
    """Returns `list_objects(key)`, in one request even if `key` is a file."""
    parent, _, name = key.rpartition("/")
    entries = _send_request(key, lambda client: client.find(parent, prefix=name, detail=True))
    return _convert_listing(list(entries.values()), key)


def read_object(key: str) -> bytes:
    """Returns the content of the object `key`."""
    return _send_request(key, lambda client: client.cat_file(key))


def download_object(key: str, path: Path, byte_count: int) -> None:
    """Writes the object `key`, which has `byte_count` bytes, to `path`."""
    options = {"concurrency": 1} if byte_count < _MIN_SPLIT_BYTES else {}
    _send_request(key, lambda client: client.get_file(key, str(path), **options))


def upload_object(path: Path, key: str) -> None:
    """Uploads the file `path` as the object `key`."""
    _send_request(key, lambda client: client.put_file(str(path), key))


def delete_object(key: str) -> None:
    """Deletes the object `key`, if it exists."""

    def request_deletion(client: Any) -> None:
        with contextlib.suppress(FileNotFoundError):  # the response to an earlier attempt was lost
            client.rm_file(key)

    _send_request(key, request_deletion)


def _is_safe_name(name: str) -> bool:
    """Returns whether the object name `name`, as a relative path, stays inside its directory."""
    return {"", ".", ".."}.isdisjoint(name.split("/"))


def _convert_listing(entries: list[dict[str, Any]], key: str) -> ObjectListing:
    listing: ObjectListing = {}
    for entry in entries:
        if not f"{entry['name']}/".startswith(f"{key}/"):
            continue
        name = entry["name"].removeprefix(key).removeprefix("/").removesuffix("/")
        if name and not _is_safe_name(name):
            continue
        if entry["type"] == "file" and not entry["name"].endswith("/"):
            listing[name] = ObjectInfo(
                entry["size"], round(entry["mtime"].timestamp() * 1e6) * 1000
            )
        else:
            listing[name] = None
    return listing


@functools.cache
def _create_client() -> Any:
    import gcsfs  # slow to import, and most runs never need it

    return gcsfs.GCSFileSystem(use_listings_cache=False)


def _send_request[Result](key: str, request: Callable[[Any], Result]) -> Result:
    """Returns `request(client)`. gcsfs's own retries end after about 35 seconds."""
    while True:
        try:
            result = request(_create_client())
        except Exception as error:  # of gcsfs, its HTTP client or Google's credentials
            message = f"Cannot use {SCHEME}{key}: {error!r}."
            if not _is_unavailable_error(error):
                raise UserError(message) from error
            if not _outage.record_failure(key, error):
                raise TransientError(message) from error
            time.sleep(_RETRY_DELAY_SECONDS)
        else:
            _outage.record_success()
            return result


def _is_unavailable_error(error: Exception) -> bool:
    from gcsfs.retry import is_retriable, is_transient_exception
    from google.api_core.exceptions import RetryError
    from google.auth.exceptions import TransportError

    if getattr(error, "code", None) == 401:  # gcsfs retries it, but the credentials stay invalid
        return False
    error_types = (ConnectionError, TimeoutError, RetryError, TransportError)
    return isinstance(error, error_types) or is_retriable(error) or is_transient_exception(error)
