"""`issnet stylize`: writes a grid of content images, each rendered in each style."""

import argparse
import logging
from pathlib import Path

import numpy as np

from issnet_jax.base.buckets import fetch_local_copy
from issnet_jax.base.errors import UserError
from issnet_jax.base.outputs import replace_output, validate_replaceable
from issnet_jax.data.image_inputs import compute_intensity_range, find_images
from issnet_jax.data.images.decoding import render_image
from issnet_jax.reporting.grid import render_style_grid
from issnet_jax.runtime.process_settings import tune_process
from issnet_jax.stages.frozen_teacher import FrozenTeacher
from issnet_jax.storage.model_loading import open_teacher
from issnet_jax.storage.stage_record import StageRecord

log = logging.getLogger(__name__)

_MAX_IMAGES_PER_AXIS = 12
_VALID_IMAGE_SIZES = range(16, 1025, 4)


def run_command(arguments: argparse.Namespace) -> None:
    """Writes the grid of `arguments.content` in the styles of `arguments.style`."""
    tune_process()
    validate_replaceable(arguments.out)
    trained = open_teacher(fetch_local_copy(arguments.model, only=("teacher/*",)))
    image_size = (
        arguments.image_size
        or StageRecord(trained.workdir, "teacher").fingerprint["data.image_size"]
    )
    if image_size not in _VALID_IMAGE_SIZES:
        raise UserError(
            f"Invalid --image-size={image_size}: expected a multiple of 4, from "
            f"{_VALID_IMAGE_SIZES[0]} to {_VALID_IMAGE_SIZES[-1]}."
        )
    content = _read_pixels(arguments.content, image_size)
    styles = _read_pixels(arguments.style, image_size)
    teacher = FrozenTeacher(trained.model, trained.variables, image_size)
    stylized = teacher.stylize_grid(content, styles)
    with replace_output(arguments.out) as temporary_path:
        render_style_grid(content, styles, stylized).save(temporary_path)
    print(f"Pictures: {arguments.out}")


def _read_pixels(path: Path, image_size: int) -> np.ndarray:
    """Returns uint8 [n, image_size, image_size, 3]: evenly spaced images at or under `path`."""
    images, _ = find_images([path])
    if len(images) > (count := _MAX_IMAGES_PER_AXIS):
        log.info(f"Showing {count} of the {len(images):,} images in {path}, evenly spaced.")
        images = [images[index * len(images) // count] for index in range(count)]
    intensity, pixels = compute_intensity_range(images), []
    for image in images:
        with image.open() as opened_image:
            pixels.append(render_image(opened_image, image_size, intensity))
    return np.stack(pixels)
