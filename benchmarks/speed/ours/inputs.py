"""Creates seeded weights and inputs, and saves them for the PyTorch sides."""

from pathlib import Path

import flax.linen as nn
import jax
import numpy as np
from flax import traverse_util

from issnet_jax.models.vgg import VGG

VGG19 = VGG(((64,) * 2, (128,) * 2, (256,) * 4, (512,) * 4, (512,) * 4))


def create_random_variables(module: nn.Module, *inputs: np.ndarray) -> dict:
    """Returns variables for `module` on `inputs`, sampled by NumPy so that nothing compiles."""
    rng = np.random.default_rng(0)

    def sample_leaf(path: tuple[str, ...], template: jax.ShapeDtypeStruct) -> np.ndarray:
        noise = rng.standard_normal(template.shape, np.float32)
        if path[-1] == "kernel":
            return noise * np.float32(template.shape[-1] / template.size) ** 0.5
        return 0.05 * noise + (path[-1] in ("scale", "var"))

    key = jax.ShapeDtypeStruct((2,), np.uint32)
    return traverse_util.path_aware_map(sample_leaf, jax.eval_shape(module.init, key, *inputs))


def create_pixels(image_count: int, image_size: int) -> np.ndarray:
    """Returns `image_count` uint8 images of `image_size`.

    They are color blocks with noise, since pure noise gives every image the same features.
    """
    rng = np.random.default_rng(image_count)
    coarse = rng.integers(224, size=(image_count, 8, 8, 3), dtype=np.uint8)
    block_indices = np.arange(image_size) * 8 // image_size
    return coarse[:, block_indices][:, :, block_indices] + rng.integers(
        32, size=(image_count, image_size, image_size, 1), dtype="u1"
    )


def save_inputs(directory: Path, **arrays: object) -> None:
    """Saves `arrays` in `directory`. Nested dicts are flattened as in `name/layer/kernel`."""
    flat = traverse_util.flatten_dict(jax.device_get(arrays), sep="/")
    np.savez(directory / "inputs.npz", **flat)
