"""The input pipelines of the two PyTorch modes.

The usual mode decodes and augments with Pillow in a DataLoader. The tuned mode keeps the decoded
images on the device, and augments whole batches there.
"""

import math
import random
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import torch
from PIL import Image, ImageEnhance, ImageOps
from torch import Tensor
from torch.nn import functional

from benchmarks.speed.peer.modes import UsualMode
from issnet_jax.base.machine import count_cores

_BILINEAR = Image.Resampling.BILINEAR


def _resize_image(image: Image.Image, image_size: int) -> Image.Image:
    return image.resize((image_size, image_size), _BILINEAR)


def _augment_image(image: Image.Image, image_size: int) -> Image.Image:
    """Applies a random resized crop, color jitter and a flip."""
    area, aspect = (
        random.uniform(0.08, 1) * image.width * image.height,
        (4 / 3) ** random.uniform(-1, 1),
    )
    width = min(math.sqrt(area * aspect), image.width)
    height = min(math.sqrt(area / aspect), image.height)
    left, top = random.uniform(0, image.width - width), random.uniform(0, image.height - height)
    image = _resize_image(image.crop((left, top, left + width, top + height)), image_size)
    for enhancer in (ImageEnhance.Brightness, ImageEnhance.Contrast, ImageEnhance.Color):
        image = enhancer(image).enhance(random.uniform(0.6, 1.4))
    return ImageOps.mirror(image) if random.random() < 0.5 else image


def _augment_batch(x: Tensor, image_size: int) -> Tensor:
    area, aspect, left, top, flip, *factors = torch.rand(8, len(x), device=x.device)
    area, aspect = 0.08 + 0.92 * area, (4 / 3) ** (2 * aspect - 1)
    width, height = (area * aspect).sqrt().clamp(max=1), (area / aspect).sqrt().clamp(max=1)
    horizontal = [width * (flip - 0.5).sign(), 0 * width, (2 * left - 1) * (1 - width)]
    vertical = [0 * height, height, (2 * top - 1) * (1 - height)]
    transforms = torch.stack([*horizontal, *vertical], 1).view(-1, 2, 3)
    grid = functional.affine_grid(
        transforms, [len(x), 3, image_size, image_size], align_corners=False
    )
    x = functional.grid_sample(x, grid, padding_mode="border", align_corners=False)
    brightness, contrast, saturation = (0.6 + 0.8 * factor.view(-1, 1, 1, 1) for factor in factors)

    def to_grayscale(x: Tensor) -> Tensor:
        return 0.299 * x[:, :1] + 0.587 * x[:, 1:2] + 0.114 * x[:, 2:]

    x = (x * brightness).clamp(0, 1)
    x = to_grayscale(x).mean((2, 3), keepdim=True).lerp(x, contrast).clamp(0, 1)
    return to_grayscale(x).lerp(x, saturation).clamp(0, 1)


class _FileDataset(torch.utils.data.Dataset):
    """A practically infinite dataset, whose items have one image from each list of files."""

    def __init__(self, file_lists: list[list[Path]], transform: Callable, image_size: int) -> None:
        self._file_lists, self._transform, self._image_size = file_lists, transform, image_size

    def __len__(self) -> int:
        return 10**6

    def __getitem__(self, index: int) -> list[Tensor]:
        images = [
            Image.open(files[index % len(files)]).convert("RGB") for files in self._file_lists
        ]
        arrays = [np.array(self._transform(image, self._image_size)) for image in images]
        return [torch.from_numpy(array).permute(2, 0, 1).contiguous() / 255 for array in arrays]


def iterate_batches(
    mode: UsualMode,
    directories: list[Path],
    image_size: int,
    batch_size: int,
    augment: bool = False,
) -> Iterator[list[Tensor]]:
    """Returns an infinite iterator of batches on the device, one from each of `directories`.

    Each has `batch_size` images of `image_size`, augmented if `augment`. `mode` selects the
    pipeline.
    """
    file_lists = [sorted(directory.rglob("*.jpg")) for directory in directories]
    if not mode.is_tuned:
        loader = torch.utils.data.DataLoader(
            _FileDataset(file_lists, _augment_image if augment else _resize_image, image_size),
            batch_size,
            num_workers=min(count_cores(), 12),
            pin_memory=mode.is_gpu,
            multiprocessing_context="fork",
        )
        # Its workers start here, before anything is timed.
        return ([x.to(mode.device, non_blocking=True) for x in batch] for batch in loader)

    stored_size = int(1.15 * image_size) if augment and image_size == 224 else image_size
    decoded = [
        mode.to_tensor(np.stack([_resize_image(Image.open(file), stored_size) for file in files]))
        for files in file_lists
    ]

    def sample_batch(pixels: Tensor) -> Tensor:
        x = mode.convert_images(
            pixels[torch.randint(len(pixels), (batch_size,), device=mode.device)]
        )
        return (
            _augment_batch(x, image_size).contiguous(memory_format=mode.memory_format)
            if augment
            else x
        )

    sample_batch = mode.compile_function(sample_batch) if augment else sample_batch
    return iter(lambda: [sample_batch(pixels) for pixels in decoded], None)
