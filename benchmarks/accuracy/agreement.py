"""Checks each pretrained backbone against its PyTorch original, on a dozen images of a directory.

python -m benchmarks.accuracy.agreement DIRECTORY [--torch-python=PATH]
"""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

from issnet_jax import load_backbone, read_image
from issnet_jax.data.image_inputs import find_images

TOLERANCE = 1e-3


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("image_directory", type=Path)
    parser.add_argument("--torch-python", default=sys.executable, help="with timm and Transformers")
    arguments = parser.parse_args()
    images, _ = find_images([arguments.image_directory])
    pixels = np.stack([read_image(image.name, 224) for image in images[:: -(-len(images) // 12)]])

    with tempfile.TemporaryDirectory() as directory:
        paths = f"{directory}/pixels.npy", f"{directory}/features.npz"
        np.save(paths[0], pixels)
        subprocess.run(
            [arguments.torch_python, "-m", "benchmarks.accuracy.originals", *paths], check=True
        )
        originals = dict(np.load(paths[1]))
    for name, expected in originals.items():
        error = np.abs(load_backbone(name).embed(pixels) - expected).max()
        print(f"{name}: features up to {np.abs(expected).max():.1f} differ by at most {error:.0e}")
        if not error <= TOLERANCE:
            sys.exit(f"{name} differs from its original by more than {TOLERANCE}.")


if __name__ == "__main__":
    main()
