"""Reading cached pixels, with each row checked against its checksum on first use."""

import contextlib
import logging
import os
import zlib
from collections.abc import Callable
from pathlib import Path

import numpy as np

from issnet_jax.base.errors import UserError
from issnet_jax.base.parallel import map_parallel

log = logging.getLogger(__name__)


class VerifiedPixels:
    """A memory-mapped file of uint8 rows, which threads may read concurrently.

    Rows that a run does not use are never read.

    Args:
        path: The file.
        shape: [row_count, image_size, image_size, 3].
        checksums: [row_count], the CRC-32 of each row.
        decode_row: Decodes the row at an index from its source file.
    """

    def __init__(
        self,
        path: Path,
        shape: tuple[int, ...],
        checksums: np.ndarray,
        decode_row: Callable[[int], np.ndarray],
    ) -> None:
        self._path, self._checksums, self._decode_row = path, checksums, decode_row
        self._pixels = np.asarray(np.memmap(path, np.uint8, "r", shape=shape))
        self._is_verified = np.zeros(shape[0], bool)
        self._has_warned = False

    def read_rows(self, indices: np.ndarray) -> np.ndarray:
        """Returns the rows at `indices`, of any shape. Corrupt rows are decoded again."""
        corrupt_indices = []
        for index in dict.fromkeys(np.extract(~self._is_verified[indices], indices).tolist()):
            if self._has_checksum(index, self._pixels[index]):
                self._is_verified[index] = True
            else:
                corrupt_indices.append(index)
        if not corrupt_indices:
            return self._pixels[indices]
        pixels = np.array(self._pixels[indices])
        repaired_rows = map_parallel(self._repair_row, corrupt_indices)
        for index, row in zip(corrupt_indices, repaired_rows, strict=True):
            pixels[indices == index] = row
        return pixels

    def _has_checksum(self, index: int, row: np.ndarray) -> bool:
        return zlib.crc32(row.data) == self._checksums[index]

    def _repair_row(self, index: int) -> np.ndarray:
        if not self._has_warned:
            self._has_warned = True
            log.warning(f"The image cache {self._path} is corrupt. Decoding the affected images.")
        row = self._decode_row(index)
        if not self._has_checksum(index, row):
            raise UserError(
                f"Row {index} of the image cache {self._path} is corrupt, and its source file has "
                "changed since this run started. Run the command again."
            )
        # No lock is needed, since every process writes the same bytes. A failed write only means
        # that the row is decoded again on its next use.
        with contextlib.suppress(OSError), self._path.open("r+b") as file:
            os.pwrite(file.fileno(), row.data, index * row.nbytes)
        return row
