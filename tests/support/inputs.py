"""Small inputs that the tests generate."""

from pathlib import Path

import jax
import numpy as np
from PIL import Image
from safetensors.numpy import save_file

from issnet_jax.data.sources.locations import locate_datasets

TINY_CONFIG = str(Path(__file__).with_name("tiny_config.py"))


def write_class_directories(directory, classes=3, images=6, seed=0):
    """Writes classes that are each noise around a color of its own."""
    rng = np.random.default_rng(seed)
    for label in range(classes):
        color = rng.uniform(40, 215, 3)
        (directory / f"class {label}").mkdir(parents=True)
        for index in range(images):
            pixels = rng.normal(color, 30, (20, 24, 3)).clip(0, 255).astype(np.uint8)
            Image.fromarray(pixels).save(directory / f"class {label}" / f"{index}.png")
    return directory


def write_empty_files(directory, names):
    """Writes empty files, which suffices for code that only lists them."""
    for name in names:
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).touch()
    return directory


def open_dataset(spec, *roots, labeled=True):
    (location,) = locate_datasets([str(spec)], "data.source", [*roots, Path()])
    return location.open_labeled() if labeled else location.open_unlabeled()


def write_vgg(path, depths=(2, 2, 3, 3, 3), width=4):
    """Writes a narrow VGG under torchvision's names, which count the ReLUs and pools too."""
    rng = np.random.default_rng(0)
    tensors, index, inputs = {"head.fc.weight": np.zeros((2, 2), np.float32)}, 0, 3
    for depth in depths:
        for _ in range(depth):
            tensors[f"features.{index}.weight"] = rng.normal(0, 0.25, (width, inputs, 3, 3))
            tensors[f"features.{index}.bias"] = rng.normal(0.1, 0.05, width)
            index, inputs = index + 2, width
        index += 1
    tensors = {name: tensor.astype(np.float32) for name, tensor in tensors.items()}
    save_file(tensors, path)
    return tensors


def write_benchmark(root, source_images=6):
    for seed, directory in enumerate(["source", "validation", "targets/near", "targets/far"]):
        write_class_directories(root / directory, images=6 if seed else source_images, seed=seed)
    for seed, domain in enumerate(["warm", "cold"], 10):
        write_class_directories(root / "styles" / domain, classes=1, images=3, seed=seed)
    write_vgg(root / "vgg.safetensors")


def create_variables(module, *inputs):
    """Returns seeded nonzero NumPy weights in the shapes of `module`; faster than `init`."""
    rng = np.random.default_rng(0)

    def sample_leaf(leaf):
        if leaf.ndim == 1:
            return rng.uniform(0.2, 0.6, leaf.shape).astype(np.float32)
        return rng.normal(0, np.prod(leaf.shape[:-1]) ** -0.5, leaf.shape).astype(np.float32)

    return jax.tree.map(sample_leaf, jax.eval_shape(module.init, jax.random.key(0), *inputs))


def create_pixels(n, size, seed=0):
    """Returns blocks of color, so that images differ in more than noise."""
    coarse = np.random.default_rng(seed).integers(256, size=(n, 4, 4, 3), dtype=np.uint8)
    return coarse.repeat(size // 4, 1).repeat(size // 4, 2)
