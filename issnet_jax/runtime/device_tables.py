"""Tables of images or labels that stay in device memory, so that only indices are transferred."""

import functools
import math

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jax import Array, lax
from jax.sharding import Sharding

from issnet_jax.base.parallel import map_parallel
from issnet_jax.data.image_cache import ArraySource

_CHUNK_BYTES = 2**26
_READER_THREADS = 4


class DeviceTable(struct.PyTreeNode):
    """Rows are stored flat, since a TPU would pad an axis of 3 channels to 128."""

    flat_rows: Array
    row_shape: tuple[int, ...] = struct.field(pytree_node=False)

    def take(self, indices: Array) -> Array:
        """Returns the rows at `indices`, which may have any shape."""
        return jnp.take(self.flat_rows, indices, 0, mode="clip").reshape(
            *indices.shape, *self.row_shape
        )


def count_table_bytes(table: ArraySource) -> int:
    """Returns the memory that `table` needs on each device."""
    return len(table) * table[np.arange(1)].nbytes


def upload_table(table: ArraySource, sharding: Sharding) -> DeviceTable:
    """Copies all of `table` to every device of `sharding`.

    It is transferred in chunks, so neither the host nor a device ever holds a second copy.
    """
    first_row = table[np.arange(1)][0]
    chunk_size = min(math.ceil(_CHUNK_BYTES / first_row.nbytes), len(table))
    # The last chunk overlaps the one before, so that all have one shape.
    starts = [min(start, len(table) - chunk_size) for start in range(0, len(table), chunk_size)]

    def upload_chunk(start: int) -> Array:
        chunk = table[np.arange(start, start + chunk_size)].reshape(chunk_size, -1)
        return jax.make_array_from_callback(chunk.shape, sharding, lambda _: chunk)

    chunks = map_parallel(upload_chunk, starts, _READER_THREADS)
    flat_rows = next(chunks)
    if len(starts) > 1:
        flat_rows = _extend_rows(flat_rows, len(table))
    for start, chunk in zip(starts[1:], chunks, strict=True):
        flat_rows = _write_rows(flat_rows, chunk, start).block_until_ready()
    return DeviceTable(flat_rows, first_row.shape)


@functools.partial(jax.jit, static_argnums=1)
def _extend_rows(rows: Array, row_count: int) -> Array:
    return jnp.pad(rows, [(0, row_count - len(rows)), (0, 0)])


@functools.partial(jax.jit, donate_argnums=0)
def _write_rows(rows: Array, chunk: Array, start: int) -> Array:
    return lax.dynamic_update_slice_in_dim(rows, chunk, start, 0)
