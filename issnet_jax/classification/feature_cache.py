"""Caches the features of image files under $ISSNET_CACHE, for reruns and interrupted runs."""

import hashlib
import logging
import os
import sqlite3
import zlib
from collections.abc import Callable, Iterable
from typing import Self

import numpy as np
import PIL

from issnet_jax.base.errors import UserError
from issnet_jax.base.files import create_cache_directory, get_cache_directory
from issnet_jax.base.hashing import compute_digest
from issnet_jax.data.datasets import FileStore, read_file_signature
from issnet_jax.data.image_inputs import FileImage, ImageInput
from issnet_jax.data.images.decoding import DECODER_VERSION

log = logging.getLogger(__name__)

CacheKey = tuple[bytes, str]  # a file's real path, and its file signature

# storage/cache_usage.py reads the column `path` of the table `images`, which must always exist.
_TABLE_DTYPES = {"images": "<f4", "intensity_ranges": "<f8", "signatures": "u1"}
_SCHEMA = "CREATE TABLE IF NOT EXISTS {table} (path BLOB PRIMARY KEY, features, checksum)"
# Rebuilding the database does not resolve these errors.
_ENVIRONMENT_ERRORS = ("SQLITE_BUSY", "SQLITE_LOCKED", "SQLITE_FULL", "SQLITE_CANTOPEN")


def compute_cache_key(image: ImageInput) -> CacheKey | None:
    """Returns the key of `image`, or None if it is not a file.

    Call it before reading the file, so that a change in between invalidates the cached row.
    """
    if isinstance(image, FileImage) and isinstance(image.store, FileStore):
        path = image.store.get_local_path(image.file)
        return os.fsencode(os.path.realpath(path)), str(read_file_signature(path))
    return None


class FeatureCache:
    """A table of one model's database, with one vector per file. A changed file replaces its row.

    A corrupt row is a cache miss, and a corrupt database is replaced by an empty one.

    Args:
        model_key: Identifies the model, and so the database.
        range_key: Identifies the intensity range. Rows that do not depend on it, such as the
            features of 8-bit images, stay valid under another `range_key`.
        table: "images" for the model's features, or a table of `cached_scans`.
    """

    def __init__(self, model_key: str, range_key: str, table: str = "images") -> None:
        name = compute_digest(model_key, DECODER_VERSION, PIL.__version__)
        self._path = create_cache_directory(get_cache_directory() / "embeddings") / f"{name}.sqlite"
        self._range_key, self._table, self._dtype = range_key, table, _TABLE_DTYPES[table]
        self._database: sqlite3.Connection | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error_type: object, error: object, traceback: object) -> None:
        self._close_database()

    def get(self, key: CacheKey) -> np.ndarray | None:
        """Returns the vector of the file `key`, or None if it is missing, stale or corrupt."""
        query = f"SELECT features, checksum FROM {self._table} WHERE path = ?"
        rows = self._run_transaction(lambda database: database.execute(query, key[:1]).fetchall())
        for features, checksum in rows:
            # The checksum covers the file signature and the range, so it also rejects a stale row.
            if isinstance(features, bytes) and any(
                checksum == _compute_checksum(key, range_key, features)
                for range_key in ("", self._range_key)
            ):
                return np.frombuffer(features, self._dtype)
        return None

    def put(self, items: Iterable[tuple[CacheKey, bool, np.ndarray]]) -> None:
        """Stores `items`: a file's key, whether its vector depends on the range, and the vector."""
        rows = []
        for key, uses_range, features in items:
            content = features.astype(self._dtype).tobytes()
            checksum = _compute_checksum(key, self._range_key if uses_range else "", content)
            rows.append((key[0], content, checksum))
        statement = f"REPLACE INTO {self._table} VALUES (?, ?, ?)"
        self._run_transaction(lambda database: database.executemany(statement, rows))

    def _run_transaction[Result](self, operation: Callable[[sqlite3.Connection], Result]) -> Result:
        """Runs `operation`, and once more on a new database if this one is corrupt."""
        try:
            try:
                with self._connect_database() as database:
                    return operation(database)
            except (sqlite3.Error, UnicodeDecodeError) as error:
                error_name = getattr(error, "sqlite_errorname", "")
                if error_name.startswith(_ENVIRONMENT_ERRORS):
                    raise
                self._close_database()
                if error_name != "SQLITE_READONLY_DBMOVED":  # another process has replaced it
                    self._path.unlink(missing_ok=True)
                    log.warning(f"The feature cache {self._path} is corrupt. Rebuilding it.")
            with self._connect_database() as database:
                return operation(database)
        except (sqlite3.Error, OSError) as error:
            message = f"Cannot use the cache {self._path}: {error}. It is safe to delete."
            raise UserError(message) from error

    def _connect_database(self) -> sqlite3.Connection:
        if self._database is None:
            self._database = sqlite3.connect(self._path, timeout=60)
            for table in dict.fromkeys(("images", self._table)):
                self._database.execute(_SCHEMA.format(table=table))
        return self._database

    def _close_database(self) -> None:
        if self._database is not None:
            self._database.close()
            self._database = None


def _compute_checksum(key: CacheKey, range_key: str, features: bytes) -> bytes:
    """Returns a hash of `features`, and of the file and the range that they were computed from."""
    input_digest = hashlib.sha256(repr((key, range_key)).encode()).digest()[:12]
    return input_digest + zlib.crc32(features).to_bytes(4)
