"""The demo's images: patterned shapes, generated from a seed and laid out like real data.

A class is an outline with a pattern. The source, the validation set and the target share no class,
and the target's color ramp is in no style domain.
"""

import itertools
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import no_type_check

import numpy as np
from PIL import Image, ImageColor

from issnet_jax.base.files import create_sibling_directory
from issnet_jax.base.hashing import derive_rng

_IMAGE_SIZE = 48
_Y, _X = np.mgrid[-1 : 1 : _IMAGE_SIZE * 1j, -1 : 1 : _IMAGE_SIZE * 1j]
_Field = Callable[[np.ndarray, np.ndarray], np.ndarray]


@no_type_check  # mypy needs over a minute for ufuncs of arithmetic
def _define_outlines() -> dict[str, _Field]:
    return {
        "disc": np.hypot,
        "square": lambda x, y: 1.15 * np.maximum(abs(x), abs(y)),
        "triangle": lambda x, y: np.maximum(1.5 * y, 1.6 * abs(x) - 0.9 * y),
        "cross": lambda x, y: np.maximum(2.6 * np.minimum(abs(x), abs(y)), np.hypot(x, y) / 1.1),
        "diamond": lambda x, y: (abs(x) + abs(y)) / 1.15,
        "bar": lambda x, y: np.maximum(abs(x) / 1.1, 2.2 * abs(y)),
        "flower": lambda x, y: np.hypot(x, y) / (0.85 + 0.3 * np.cos(5 * np.arctan2(x, -y))),
    }


# Each outline is where its function is under 1; each pattern is where its function is positive.
_OUTLINES: dict[str, _Field] = _define_outlines()
_PATTERNS: dict[str, _Field] = {
    "solid": lambda x, y: np.ones_like(x),
    "rows": lambda x, y: np.cos(11 * y) + 0.2,
    "columns": lambda x, y: np.cos(11 * x) + 0.2,
    "checks": lambda x, y: 2 * np.sin(7 * x) * np.sin(7 * y) + 0.1,
}
# A color ramp maps brightness to a color.
_STYLE_RAMPS = {
    "embers": ("#14000a", "#c8280a", "#ffdc50"),
    "lagoon": ("#00143c", "#0a82a0", "#bef0e6"),
    "moss": ("#0a1e05", "#468228", "#e6f0a0"),
    "slate": ("#282828", "#6e6e6e", "#d2d2d2"),
}
_TARGET_RAMP = ("#3c1450", "#b45aa0", "#ffdcf0")


def generate_synthetic_datasets(root: Path, seed: int) -> None:
    """Writes source/, styles/, validation/ and targets/ from `seed`, unless `root` exists."""
    if root.exists():
        return
    with create_sibling_directory(root) as temporary_directory:
        for directory, index, pixels in _generate_images(derive_rng(seed, "drawn")):
            (temporary_directory / directory).mkdir(parents=True, exist_ok=True)
            image = Image.fromarray((pixels.clip(0, 1) * 255).round().astype(np.uint8))
            image.save(temporary_directory / directory / f"{index:03}.png", compress_level=1)
        try:
            temporary_directory.rename(root)
        except OSError:
            if not root.exists():  # else another process of the run created it first
                raise


def _generate_images(rng: np.random.Generator) -> Iterator[tuple[str, int, np.ndarray]]:
    for (i, outline), (j, pattern) in itertools.product(enumerate(_OUTLINES), enumerate(_PATTERNS)):
        # Assigned along diagonals, so that each set has a mix of outlines and patterns.
        directory, image_count = [
            ("targets/orchid", 30),
            ("source", 120),
            ("validation", 20),
            ("source", 120),
        ][(i + j) % 4]
        for index in range(image_count):
            pixels = _render_scene(_sample_shape(outline, pattern, rng), rng)
            if directory.startswith("targets"):
                pixels = _apply_color_ramp(pixels.mean(-1), _TARGET_RAMP, rng)
            yield f"{directory}/{outline}_{pattern}", index, pixels
    for (name, ramp), index in itertools.product(_STYLE_RAMPS.items(), range(24)):
        yield (
            f"styles/{name}",
            index,
            _apply_color_ramp(_sample_smooth_noise(rng, grid_size=8), ramp, rng),
        )


def _sample_shape(outline: str, pattern: str, rng: np.random.Generator) -> np.ndarray:
    shift, scale, angle = rng.uniform(-0.15, 0.15, 2), rng.uniform(0.6, 0.8), rng.normal(0, 0.12)
    point = (_X - shift[0] + 1j * (_Y - shift[1])) * np.exp(1j * angle) / scale
    inside = ((1 - _OUTLINES[outline](point.real, point.imag)) * 16).clip(0, 1)
    return inside * (_PATTERNS[pattern](point.real, point.imag) * 2 + 0.5).clip(0.25, 1)


def _render_scene(shape: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    background = rng.uniform(0, 0.35, 3) + 0.2 * _sample_smooth_noise(rng, grid_size=4)[..., None]
    foreground = rng.permutation([1.0, rng.uniform(0.6, 1), rng.uniform(0.3, 0.9)])
    return (
        background
        + shape[..., None] * (foreground - background)
        + rng.normal(0, 0.02, background.shape)
    )


def _sample_smooth_noise(rng: np.random.Generator, grid_size: int) -> np.ndarray:
    coarse = Image.fromarray(rng.random((grid_size, grid_size), np.float32))
    return np.asarray(coarse.resize((_IMAGE_SIZE, _IMAGE_SIZE), Image.Resampling.BICUBIC))


def _apply_color_ramp(
    brightness: np.ndarray, ramp: tuple[str, ...], rng: np.random.Generator
) -> np.ndarray:
    noisy = brightness + rng.normal(0, 0.03, brightness.shape)
    channels = np.array([ImageColor.getrgb(color) for color in ramp]).T / 255
    return np.stack([np.interp(noisy, (0, 0.5, 1), channel) for channel in channels], -1)
