"""DINOv2's vision transformer (Oquab et al., 2023), without register tokens."""

import functools
import math

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from issnet_jax.models.architecture import Architecture, Pretrained
from issnet_jax.models.conversion import build_name_mapper, convert_variables, count_layers
from issnet_jax.models.layers import Variables, standardize_images
from issnet_jax.models.tensors import Tensors
from issnet_jax.ops import attend
from issnet_jax.shapes import Features, Images

_Norm = functools.partial(nn.LayerNorm, epsilon=1e-6, use_fast_variance=False)
_HEAD_WIDTH = 64
_MAP_BLOCKS = (5, 3, 1, 0)  # the blocks that sow their input as maps, counted from the last
_TRANSFORMERS_NAMES = {
    "patches": "embeddings.patch_embeddings.projection",
    "positions": "embeddings.position_embeddings",
    "class_token": "embeddings.cls_token",
    **{name: f"attention.attention.{name}" for name in ("query", "key", "value")},
    **{"attended": "attention.output.dense", "expand": "mlp.fc1", "contract": "mlp.fc2"},
    **{"gain1": "layer_scale1.lambda1", "gain2": "layer_scale2.lambda1", "norm": "layernorm"},
}
_BODY_PREFIXES = ("layer", "encoder.", "embeddings.register")


def _compute_bicubic_weights(old_size: int, new_size: int) -> np.ndarray:
    """Returns the [new_size, old_size] matrix of PyTorch's bicubic resize.

    `jax.image.resize` uses a different kernel.
    """
    centers = (np.arange(new_size)[:, None] + 0.5) * old_size / new_size - 0.5
    taps = np.floor(centers) + np.arange(-1, 3)
    x = abs(taps - centers)
    weights = np.where(x <= 1, (1.25 * x - 2.25) * x**2 + 1, -0.75 * (x - 1) * (x - 2) ** 2)
    one_hot_taps = taps.clip(0, old_size - 1)[..., None] == np.arange(old_size)
    return np.einsum("nt,nto->no", weights, one_hot_taps)


def _gelu(x: Array) -> Array:
    """Returns the exact GELU of `x`. Flax's uses erfc, which is slower."""
    return x * (1 + jax.lax.erf(x.astype("float32") * 0.5**0.5)).astype(x.dtype) / 2


class Block(nn.Module):
    """A transformer block. Matmuls are in `precision`; tokens, norms and softmax stay float32."""

    precision: str
    sows_maps: bool

    @nn.compact
    def __call__(self, tokens: Array, *, query_count: int | None) -> Array:
        """Returns the first `query_count` updated `tokens`, [n, length, width]; all if None."""
        n, _, width = tokens.shape
        dense = functools.partial(nn.Dense, dtype=self.precision)

        def project_heads(name: str, x: Array) -> Array:
            return dense(width, name=name)(x).reshape(n, x.shape[1], -1, _HEAD_WIDTH)

        def apply_layer_scale(name: str, x: Array) -> Array:
            return x * self.param(name, nn.initializers.ones, (width,))

        x = _Norm(name="norm1")(tokens)
        if self.sows_maps:
            self.sow("intermediates", "maps", x[:, 1:])
        query = project_heads("query", x[:, :query_count])
        key, value = project_heads("key", x), project_heads("value", x)
        x = attend(query, key, value).reshape(n, -1, width)
        tokens = tokens[:, :query_count]
        tokens += apply_layer_scale("gain1", dense(width, name="attended")(x))
        x = dense(4 * width, name="expand")(_Norm(name="norm2")(tokens))
        x = dense(width, name="contract")(_gelu(x))
        return tokens + apply_layer_scale("gain2", x)


class ViT(nn.Module):
    """Maps RGB `images` in [0, 1] to the [n, width] class token; `train` has no effect.

    Pixels past the last whole patch are ignored.
    """

    width: int = 384
    depth: int = 12
    patch: int = 14
    grid: int = 37  # patches per side in the stored position embeddings
    precision: str = "float32"

    @nn.compact
    def __call__(self, images: Images, *, train: bool = False) -> Features:
        n, patch, initializer = len(images), self.patch, nn.initializers.normal(0.02)
        rows, columns = (length // patch for length in images.shape[1:3])
        x = standardize_images(images[:, : rows * patch, : columns * patch], self.precision)
        x = x.reshape(n, rows, patch, columns, patch, 3).swapaxes(2, 3)
        x = nn.DenseGeneral(self.width, axis=(3, 4, 5), dtype=self.precision, name="patches")(x)

        positions = self.param("positions", initializer, (1, 1 + self.grid**2, self.width))[0]
        grid = positions[1:].reshape(self.grid, self.grid, -1)
        row_weights = _compute_bicubic_weights(self.grid, rows)
        column_weights = _compute_bicubic_weights(self.grid, columns)
        x += jnp.einsum("ry,yxc,kx->rkc", row_weights, grid, column_weights, precision="highest")
        class_token = self.param("class_token", initializer, (1, 1, self.width)) + positions[0]
        tokens = jnp.concatenate([class_token.repeat(n, 0), x.reshape(n, -1, self.width)], 1)

        for number in range(1, self.depth + 1):
            block = Block(self.precision, self.depth - number in _MAP_BLOCKS, name=f"block{number}")
            tokens = block(tokens, query_count=1 if number == self.depth else None)
        return _Norm(name="norm")(tokens[:, 0])


def _convert_tensors(tensors: Tensors) -> tuple[ViT, Variables] | None:
    """Converts a DINOv2 of Transformers."""
    positions = tensors.get(_TRANSFORMERS_NAMES["positions"])
    if positions is None or positions.ndim != 3:
        return None
    depth = count_layers(tensors, "encoder.layer.{}.layer_scale1.lambda1") or 1
    module = ViT(positions.shape[2], depth, grid=math.isqrt(positions.shape[1]))
    map_name = build_name_mapper(
        _TRANSFORMERS_NAMES, lambda number, _: f"encoder.layer.{number - 1}"
    )
    return module, convert_variables(module, tensors, map_name, _BODY_PREFIXES)


ARCHITECTURE = Architecture(
    name="vit",
    module_class=ViT,
    convert_tensors=_convert_tensors,
    # The paper's protocol is for networks with BatchNorm. The low ratio under it is not tuned.
    backbone_rates={"paper": 1e-3, "pretrained": 2e-4},
    pretrained={
        "dinov2-small": Pretrained(
            repository="facebook/dinov2-small",
            revision="ed25f3a31f01632728cabb09d1542f84ab7b0056",
            sha256="ae1e99fcefd534ed978cdeb8326f08030c96e28b7a81ffcbc98a857c84d14be1",
            image_size=224,
        ),
    },
)
