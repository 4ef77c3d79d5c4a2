"""One interface to the images that a caller passes: paths, arrays or Pillow images."""

import contextlib
import dataclasses
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from issnet_jax.base.errors import UserError
from issnet_jax.base.parallel import map_parallel
from issnet_jax.data.datasets import Dataset, FileStore, ImageStore, SkippedFile, normalize_unicode
from issnet_jax.data.images.arrays import open_array
from issnet_jax.data.images.decoding import OpenedImage, UnreadableImageError, open_image
from issnet_jax.data.images.high_bit_depth_color import read_full_scale
from issnet_jax.data.images.intensity import IntensityRange
from issnet_jax.data.images.tiffs import is_lossless_in_pillow
from issnet_jax.data.scanning import IntensityScan
from issnet_jax.data.sources.directories import list_directory

_CURRENT_DIRECTORY_STORE = FileStore(Path(), Path())


@dataclasses.dataclass(frozen=True, slots=True)
class FileImage:
    """The image `file` of `store`."""

    store: ImageStore
    file: str

    @property
    def name(self) -> str:
        return self.store.get_path(self.file).removeprefix("./")

    def open(self) -> contextlib.AbstractContextManager[OpenedImage]:
        """Returns a context manager that yields the opened image."""
        return self.store.open(self.file)


@dataclasses.dataclass(frozen=True, slots=True)
class MemoryImage:
    """An array or a Pillow image, with a `name` for messages."""

    content: Any
    name: str

    def open(self) -> contextlib.AbstractContextManager[OpenedImage]:
        """Returns a context manager that yields the opened image."""
        if not isinstance(self.content, Image.Image):
            return contextlib.nullcontext(open_array(np.asarray(self.content), self.name))
        if path := _find_lossless_source(self.content):
            return open_image(path)
        return contextlib.nullcontext(self.content.copy())


def _find_lossless_source(image: Any) -> str:
    """Returns the file of a Pillow `image` that is not yet loaded, if loading would misread it."""
    path = getattr(image, "filename", "")
    if not path or not image.tile or getattr(image, "is_animated", False):
        return ""
    is_lossy = (
        not is_lossless_in_pillow(image) if image.format == "TIFF" else read_full_scale(image) > 255
    )
    return os.fsdecode(path) if is_lossy else ""


ImageInput = FileImage | MemoryImage


def wrap_images(images: Any) -> list[ImageInput]:
    """Returns `images`, a sequence of images or a single image, as a list of `ImageInput`."""
    is_single_array = getattr(images, "ndim", 0) == 3 and images.shape[2] in (3, 4)
    if is_single_array or isinstance(images, str | os.PathLike | Image.Image):
        images = [images]

    def wrap_image(index: int, image: Any) -> ImageInput:
        if isinstance(image, FileImage | MemoryImage):
            return image
        if isinstance(image, str | os.PathLike):
            return FileImage(_CURRENT_DIRECTORY_STORE, os.fspath(image))
        return MemoryImage(image, f"image {index}")

    return [wrap_image(index, image) for index, image in enumerate(images)]


def list_dataset_images(dataset: Dataset) -> list[ImageInput]:
    """Returns the images of `dataset`, in file order."""
    return [FileImage(dataset.store, file) for file in dataset.files]


def find_images(paths: Sequence[Path]) -> tuple[list[FileImage], list[SkippedFile]]:
    """Returns the images at or under `paths`, and the other files in those directories.

    Raises a UserError if a path is missing, or is a directory without images.
    """
    images, skipped = [], []
    for path in paths:
        if not path.exists():
            raise UserError(f"{path} was not found.")
        if not path.is_dir():
            images.append(FileImage(FileStore(path.parent, path), path.name))
            continue
        listing, store = list_directory(path), FileStore(path, path)
        if not listing.images:
            raise UserError(f"{path} holds no images.")
        images += [FileImage(store, file) for file in sorted(listing.images, key=normalize_unicode)]
        skipped += [
            SkippedFile(store.get_path(file), reason) for file, reason in listing.others.items()
        ]
    return list({image.name: image for image in images}.values()), skipped


def compute_intensity_range(images: Sequence[ImageInput]) -> IntensityRange | None:
    """Returns the range that the high-bit-depth `images` share, or None if there are none.

    Unreadable images are skipped, since decoding reports them later.
    """
    scan = IntensityScan()

    def add_image(image: ImageInput) -> None:
        with contextlib.suppress(UnreadableImageError), image.open() as opened_image:
            scan.add_image(opened_image)

    list(map_parallel(add_image, images))
    return scan.merge_ranges()
