"""VGG's convolutions, whose activations are the phi of equations 2 and 3."""

import re
from pathlib import Path

import flax.linen as nn

from issnet_jax.base.errors import UserError
from issnet_jax.models.conversion import build_name_mapper, convert_variables
from issnet_jax.models.layers import Conv, Variables, standardize_images
from issnet_jax.models.tensors import read_tensors
from issnet_jax.ops import Window, max_pool, relu
from issnet_jax.shapes import FeatureMaps, Images

_DEPTHS_BY_CONV_COUNT = {13: (2, 2, 3, 3, 3), 16: (2, 2, 4, 4, 4)}


class VGG(nn.Module):
    """`blocks` holds the width of each convolution, block by block."""

    blocks: tuple[tuple[int, ...], ...]
    precision: str = "float32"

    @nn.compact
    def __call__(self, images: Images) -> dict[str, FeatureMaps]:
        """Returns every activation of RGB `images` in [0, 1] by name; jit drops unused ones."""
        x, activations = standardize_images(images, self.precision), {}
        for block, widths in enumerate(self.blocks, 1):
            if block > 1:
                x = max_pool(x, Window(2, 2))
            for index, width in enumerate(widths, 1):
                x = relu(Conv(width, 3, name=f"conv{block}_{index}")(x))
                activations[f"relu{block}_{index}"] = x
        return activations

    @nn.nowrap
    def find_nearest_layer(self, name: str) -> str:
        """Returns `name`, or the last layer of its block if missing: VGG-16 has no relu3_4."""
        block, index = map(int, name.removeprefix("relu").split("_"))
        return f"relu{block}_{min(index, len(self.blocks[block - 1]))}"


def import_vgg(path: Path) -> tuple[VGG, Variables]:
    """Returns the convolutions of the VGG-16 or VGG-19 that torchvision or timm saved in `path`."""
    tensors = read_tensors(path, "features.")
    matches = (re.fullmatch(r"features\.(\d+)\.weight", name) for name in tensors)
    indices = sorted(int(match[1]) for match in matches if match)
    if len(indices) not in _DEPTHS_BY_CONV_COUNT:
        raise UserError(f"{path} is not a VGG-16 or VGG-19 without BatchNorm.")
    depths = _DEPTHS_BY_CONV_COUNT[len(indices)]
    names = [f"conv{b}_{i + 1}" for b, depth in enumerate(depths, 1) for i in range(depth)]
    layers = {name: f"features.{index}" for name, index in zip(names, indices, strict=True)}
    widths = iter(len(tensors[f"{layer}.weight"]) for layer in layers.values())
    module = VGG(tuple(tuple(next(widths) for _ in range(depth)) for depth in depths))
    try:
        return module, convert_variables(module, tensors, build_name_mapper(layers))
    except UserError as error:
        raise UserError(f"Cannot load {path}: {error}") from error
