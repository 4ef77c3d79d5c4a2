"""Directories of synthetic JPEGs, for benchmarks that do not depend on the images' content."""

import io
from pathlib import Path

import numpy as np
from PIL import Image

DISTINCT_IMAGE_COUNT = 16  # each is written under many names, which every cache treats as distinct


def create_jpegs(width: int, height: int) -> list[bytes]:
    """Returns JPEGs of `width` by `height`: noisy smooth color, which compresses like a photo."""
    rng, files = np.random.default_rng(0), []
    for _ in range(DISTINCT_IMAGE_COUNT):
        coarse = Image.fromarray(rng.integers(30, 220, (12, 16, 3), np.uint8))
        noise = rng.integers(0, 16, (height, width, 1), np.uint8)
        image = Image.fromarray(np.asarray(coarse.resize((width, height))) + noise)
        image.save(file := io.BytesIO(), "JPEG", quality=90)
        files.append(file.getvalue())
    return files


def write_dataset(
    directory: Path, image_count: int, class_count: int, contents: list[bytes]
) -> None:
    """Writes `image_count` files in `class_count` subdirectories of `directory`.

    The files cycle through `contents`. Large ones are hard links, to save disk space.
    """
    for label in range(class_count):
        (directory / f"class{label}").mkdir(parents=True)
    paths = [directory / f"class{index % class_count}/{index}.jpg" for index in range(image_count)]
    for index, path in enumerate(paths):
        if index < DISTINCT_IMAGE_COUNT or len(contents[0]) < 10_000:
            path.write_bytes(contents[index % DISTINCT_IMAGE_COUNT])
        else:
            path.hardlink_to(paths[index % DISTINCT_IMAGE_COUNT])
