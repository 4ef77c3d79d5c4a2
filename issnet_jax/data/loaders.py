"""Training batches, through Grain.

Batch i depends only on the seed and i, so a resumed run needs no saved iterator. Grain is imported
lazily: it is slow to import, and only training needs it.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from issnet_jax.base.hashing import derive_rng, derive_seed
from issnet_jax.base.machine import count_cores
from issnet_jax.data.image_cache import ArraySource, Selection

Batch = dict[str, Selection]
Gather = Callable[[np.ndarray, np.random.Generator], Batch]

# Grain's default buffer of 500 batches would hold 9.6 GB at the paper's size.
_MAX_THREADS, _PREFETCH_BATCHES = 6, 8
MAX_BUFFERED_BATCHES = _MAX_THREADS + _PREFETCH_BATCHES
_PREFETCH_INDEX_BATCHES = 64


class Shard(NamedTuple):
    """Parts `start` to `stop`, exclusive, of a batch that is split into equal `part_count`."""

    start: int
    stop: int
    part_count: int

    def select_rows(self, rows: ArraySource) -> np.ndarray:
        """Returns this shard of the batch `rows`."""
        part_size = len(rows) // self.part_count
        return rows[self.start * part_size : self.stop * part_size]


def iterate_shuffled_batches(
    indices: np.ndarray,
    gather: Gather,
    batch_size: int,
    seed: int,
    start: int,
    stop: int,
    shard: Shard | None = None,
) -> Iterator[dict[str, Any]]:
    """Yields batches of an endless stream of `indices`, which is reshuffled in each epoch.

    Args:
        indices: [n] indices of the examples.
        gather: Selects the contents of a full batch, given its indices and a random generator, so
            that its random choices are independent of the hardware.
        batch_size: The number of examples per batch, over all processes.
        seed: The random seed.
        start: The first step.
        stop: The step after the last.
        shard: The part of each batch to read. With None, the unread `Batch` is yielded.
    """
    import grain

    def read_batch(step: int, positions: np.ndarray) -> dict[str, Any]:
        batch = gather(indices[positions], derive_rng(seed, "batch", step))
        return (
            {name: shard.select_rows(selection) for name, selection in batch.items()}
            if shard
            else batch
        )

    epoch_count = stop * batch_size // len(indices) + 1
    dataset = (
        grain.MapDataset.range(len(indices))
        .shuffle(derive_seed(seed, "order"))
        .repeat(epoch_count)
        .batch(batch_size, batch_fn=np.array)
        .map_with_index(read_batch)
    )
    options = grain.ReadOptions(min(count_cores(), _MAX_THREADS), _PREFETCH_BATCHES)
    if not shard:  # indices are computed under the GIL, where more threads are slower
        options = grain.ReadOptions(1, _PREFETCH_INDEX_BATCHES)
    iterator = iter(dataset[start:stop].to_iter_dataset(options))
    try:
        yield from iterator
    finally:
        iterator.close()


def iterate_in_order(records: Sequence[Any]) -> Iterator[Any]:
    """Returns an iterator over the random-access `records`, which prefetches on threads."""
    import grain

    return iter(grain.MapDataset.source(records).to_iter_dataset(grain.ReadOptions(2, 64)))


class _ConcatenatedRows:
    def __init__(self, tables: Sequence[ArraySource]) -> None:
        self._tables, self.offsets = tables, np.cumsum([0, *map(len, tables)])

    def __len__(self) -> int:
        return int(self.offsets[-1])

    def __getitem__(self, indices: np.ndarray) -> np.ndarray:
        pairs = zip(self.offsets.searchsorted(indices, "right") - 1, indices, strict=True)
        return np.stack([self._tables[table][i - self.offsets[table]] for table, i in pairs])


def sample_styles(
    domains: Sequence[ArraySource], image_count: int, rng: np.random.Generator
) -> Selection:
    """Returns `image_count` style images, sampled by `rng` with all `domains` equally likely."""
    table, domain_indices = _ConcatenatedRows(domains), rng.integers(len(domains), size=image_count)
    indices = [rng.integers(len(domains[domain])) for domain in domain_indices.tolist()]
    return Selection(table, table.offsets[domain_indices] + indices)
