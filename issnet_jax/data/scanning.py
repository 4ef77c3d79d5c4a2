"""Reads a dataset's files in parallel, and collects their intensity ranges."""

from collections.abc import Callable, Iterator
from itertools import batched

from issnet_jax.base.parallel import map_parallel
from issnet_jax.base.progress import Progress
from issnet_jax.data.datasets import Dataset, SkippedFile
from issnet_jax.data.images.decoding import (
    OpenedImage,
    UnreadableImageError,
    measure_intensity_range,
)
from issnet_jax.data.images.intensity import IntensityRange, merge_intensity_ranges

# Submitting each small image to a thread separately would cost as much as decoding it.
_BATCH_SIZE = 16


def scan_images[Result](
    dataset: Dataset,
    indices: list[int],
    process_image: Callable[[int, OpenedImage], Result],
    progress_label: str,
) -> Iterator[tuple[int, Result | SkippedFile]]:
    """Yields each index in order with its result, or with the reason that its file is unreadable.

    Args:
        dataset: The dataset whose files to open.
        indices: Indices into `dataset.files`.
        process_image: Computes a result from an index and its opened image, on a worker thread.
        progress_label: The verb of the progress bar, such as "decoding".
    """

    def scan_image(index: int) -> tuple[int, Result | SkippedFile]:
        try:
            with dataset.store.open(files[index]) as image:
                return index, process_image(index, image)
        except UnreadableImageError as error:
            return index, SkippedFile(error.path, error.reason)

    if not indices:
        return
    files = dataset.files
    with Progress(
        f"{progress_label} {dataset.name}", len(indices), "image", brief=True
    ) as progress:
        batches, thread_count = batched(indices, _BATCH_SIZE), dataset.store.thread_count
        for batch in map_parallel(
            lambda batch: list(map(scan_image, batch)), batches, thread_count
        ):
            yield from batch
            progress.advance(len(batch))


class IntensityScan:
    """Accumulates the intensity range that a set of images shares. Threads may add images."""

    def __init__(self) -> None:
        self._ranges: list[IntensityRange] = []

    def add_image(self, image: OpenedImage) -> IntensityRange | None:
        """Records and returns the range of `image`, which is None for an 8-bit image."""
        if intensity := measure_intensity_range(image):
            self._ranges.append(intensity)
        return intensity

    def merge_ranges(self) -> IntensityRange | None:
        """Returns the shared range, whatever the order of the images; None if none had a range."""
        return merge_intensity_ranges(self._ranges)
