"""D_al on disk: stylized copies of every source image and the teacher's logits, in shards."""

from pathlib import Path
from typing import Self

import numpy as np

from issnet_jax.base.files import write_atomically
from issnet_jax.data.image_cache import Selection

SHARD_SIZE = 1024


def split_shards(image_count: int) -> list[np.ndarray]:
    """Returns the source indices in each shard, for a source of `image_count` images."""
    return np.split(np.arange(image_count), range(SHARD_SIZE, image_count, SHARD_SIZE))


def _get_shard_path(directory: Path, kind: str, shard: int) -> Path:
    return directory / f"{kind}-{shard:05}.npy"


def find_missing_shards(directory: Path, image_count: int) -> list[int]:
    """Returns the indices of the missing or truncated shards in `directory`, of `image_count`."""

    def is_complete(shard: int) -> bool:
        try:
            for kind in ("logits", "images"):
                np.load(_get_shard_path(directory, kind, shard), mmap_mode="r")
        except (FileNotFoundError, EOFError, ValueError):
            return False
        return True

    return [shard for shard in range(len(split_shards(image_count))) if not is_complete(shard)]


def write_shard(directory: Path, shard: int, images: np.ndarray, logits: np.ndarray) -> None:
    """Writes the shard with index `shard` to `directory`.

    `images` are uint8 [n, copies, size, size, 3], and `logits` are [n, classes].
    """
    for kind, array in (("logits", logits), ("images", images)):
        with write_atomically(_get_shard_path(directory, kind, shard)) as temporary_path:
            np.save(temporary_path, array)


class StylizedImages:
    """A table of all the copies of the first source image, then all those of the second, and so on.

    Args:
        shards: Arrays of [rows, copies, size, size, 3], each but the last with `SHARD_SIZE` rows.
        logits: The teacher's, [source images, classes].
    """

    def __init__(self, shards: list[np.ndarray], logits: np.ndarray) -> None:
        self._shards, self._copy_count, self.logits = shards, shards[0].shape[1], logits

    @classmethod
    def load(cls, directory: Path, image_count: int) -> Self:
        """Memory-maps the shards in `directory`, for a source of `image_count` images."""
        shards = range(len(split_shards(image_count)))
        # As plain arrays, which are indexed several times faster than a memmap.
        images = [np.asarray(np.load(_get_shard_path(directory, "images", s), "r")) for s in shards]
        return cls(
            images,
            np.concatenate([np.load(_get_shard_path(directory, "logits", s)) for s in shards]),
        )

    @classmethod
    def create_placeholder(cls, image_count: int, image_size: int, class_count: int) -> Self:
        """Returns a placeholder with the shapes of D_al, for compiling before D_al is written.

        It has one black copy of `image_size` pixels for each of `image_count` source images, and
        zero logits for `class_count` classes.
        """
        shard = np.broadcast_to(np.uint8(0), (SHARD_SIZE, 1, image_size, image_size, 3))
        logits = np.broadcast_to(np.float32(0), (image_count, class_count))
        return cls([shard] * len(split_shards(image_count)), logits)

    def __len__(self) -> int:
        return len(self.logits) * self._copy_count

    def __getitem__(self, indices: np.ndarray) -> np.ndarray:
        source_indices, copy_indices = np.divmod(indices, self._copy_count)
        locations = zip(*np.divmod(source_indices, SHARD_SIZE), copy_indices, strict=True)
        return np.stack([self._shards[shard][row, copy] for shard, row, copy in locations])

    def sample(self, source_indices: np.ndarray, rng: np.random.Generator) -> Selection:
        """Returns one copy of the image at each of `source_indices`, selected by `rng`."""
        return Selection(
            self,
            source_indices * self._copy_count
            + rng.integers(self._copy_count, size=len(source_indices)),
        )
