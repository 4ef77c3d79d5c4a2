"""The rows of a dataset's contact sheet."""

import math
from pathlib import Path

import numpy as np

from issnet_jax.data.datasets import Dataset, SkippedFile
from issnet_jax.data.images.decoding import OpenedImage, render_image
from issnet_jax.data.images.intensity import IntensityRange
from issnet_jax.data.scanning import scan_images
from issnet_jax.reporting.contact_sheet import THUMBNAIL_SIZE, Thumbnail

_MAX_THUMBNAILS_PER_CLASS, _MAX_UNLABELED_THUMBNAILS = 8, 64


def render_class_thumbnails(
    dataset: Dataset, intensity: IntensityRange | None
) -> dict[str, list[Thumbnail]]:
    """Returns evenly spaced images of each class of `dataset`, by the heading of the class's row.

    They are rendered in the range `intensity`, as the networks receive them.
    """

    def render_thumbnail(index: int, image: OpenedImage) -> np.ndarray:
        return render_image(image, THUMBNAIL_SIZE, intensity)

    class_files = dataset.group_by_class()
    max_count = _MAX_THUMBNAILS_PER_CLASS if dataset.classes else _MAX_UNLABELED_THUMBNAILS
    sample = dataset.select_files(
        file
        for files in class_files.values()
        for file in files[:: math.ceil(len(files) / max_count)]
    )
    headings = {name: f"{name or 'all'} ({len(files):,})" for name, files in class_files.items()}
    rows: dict[str, list[Thumbnail]] = {heading: [] for heading in headings.values()}
    indices = list(range(len(sample.files)))
    for index, pixels in scan_images(sample, indices, render_thumbnail, "rendering"):
        if not isinstance(pixels, SkippedFile):
            file = sample.files[index]
            rows[headings[sample.file_classes[file]]].append(Thumbnail(pixels, Path(file).name))
    return rows
