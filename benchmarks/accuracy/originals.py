"""The pretrained backbones' features in their own libraries. Needs timm and Transformers.

python -m benchmarks.accuracy.originals PIXELS.npy FEATURES.npz
"""

import sys

import numpy as np
import timm
import torch
import transformers

from benchmarks.speed.peer.networks import Standardize


@torch.no_grad()
def main(pixels_path: str, output_path: str) -> None:
    """Saves at `output_path` the features of the uint8 images [n, h, w, 3] at `pixels_path`."""
    images = Standardize()(torch.from_numpy(np.load(pixels_path)).permute(0, 3, 1, 2) / 255)
    features = {
        name: timm.create_model(f"{name}.a1_in1k", pretrained=True, num_classes=0).eval()(images)
        for name in ("resnet18", "resnet50")
    }
    dinov2 = transformers.AutoModel.from_pretrained("facebook/dinov2-small").eval()
    features["dinov2-small"] = dinov2(images).pooler_output
    np.savez(output_path, **{name: tensor.numpy() for name, tensor in features.items()})


if __name__ == "__main__":
    main(*sys.argv[1:])
