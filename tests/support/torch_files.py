"""Tiny networks saved under PyTorch's names, and what each computes, in NumPy."""

import dataclasses

import numpy as np
from safetensors.numpy import save_file
from scipy import special

from issnet_jax.models.architecture import find_pretrained
from issnet_jax.storage import model_loading
from tests.support import formulas


def _write_random_tensors(shapes, path):
    rng = np.random.default_rng(0)

    def sample_tensor(name, shape):
        if len(shape) > 1:
            return rng.normal(0, np.prod(shape[1:]) ** -0.5, shape)
        return rng.normal(0, 0.1, shape) + (not name.endswith(("bias", "mean")))

    tensors = {
        name: sample_tensor(name, shape).astype(np.float32) for name, shape in shapes.items()
    }
    save_file(tensors, path)
    return tensors


def write_resnet(path, depths=(1, 1, 1, 1), bottleneck=False):
    """Writes a ResNet to `path` under the names of torchvision and timm; returns its tensors."""
    shapes, in_channels = {"fc.weight": (2, 2)}, 12

    def add_layer(conv, norm, *shape):
        shapes[f"{conv}.weight"] = (*shape, shape[-1])
        for part in ("weight", "bias", "running_mean", "running_var"):
            shapes[f"{norm}.{part}"] = shape[:1]

    add_layer("conv1", "bn1", 12, 3, 7)
    for stage, depth in enumerate(depths):
        width = 12 * 2**stage
        layers = [(width, 1), (width, 3), (4 * width, 1)] if bottleneck else [(width, 3)] * 2
        for block in (f"layer{stage + 1}.{index}" for index in range(depth)):
            if in_channels != layers[-1][0]:
                add_layer(
                    f"{block}.downsample.0", f"{block}.downsample.1", layers[-1][0], in_channels, 1
                )
            for number, (out_channels, kernel_size) in enumerate(layers, 1):
                shape = out_channels, in_channels, kernel_size
                add_layer(f"{block}.conv{number}", f"{block}.bn{number}", *shape)
                in_channels = out_channels
    return _write_random_tensors(shapes, path)


def compute_resnet_features(tensors, images):
    def apply_layer(x, conv, norm, stride=1):
        kernel = tensors[f"{conv}.weight"].transpose(2, 3, 1, 0)
        x = formulas.convolve(x, kernel, stride, len(kernel) // 2) - tensors[f"{norm}.running_mean"]
        x /= np.sqrt(tensors[f"{norm}.running_var"] + 1e-5)
        return x * tensors[f"{norm}.weight"] + tensors[f"{norm}.bias"]

    x = apply_layer(formulas.standardize(images), "conv1", "bn1", 2).clip(0)
    x = np.pad(x, [(0, 0), (1, 1), (1, 1), (0, 0)])
    x = np.lib.stride_tricks.sliding_window_view(x, (3, 3), (1, 2))[:, ::2, ::2].max((4, 5))
    for block in sorted({name[:8] for name in tensors if name.startswith("layer")}):
        stride = 2 if block.endswith(".0") and block != "layer1.0" else 1
        strides = (1, stride, 1) if f"{block}.conv3.weight" in tensors else (stride, 1)
        y = x
        for number, layer_stride in enumerate(strides, 1):
            y = apply_layer(y.clip(0), f"{block}.conv{number}", f"{block}.bn{number}", layer_stride)
        if f"{block}.downsample.0.weight" in tensors:
            x = apply_layer(x, f"{block}.downsample.0", f"{block}.downsample.1", stride)
        x = (x + y).clip(0)
    return x.mean((1, 2))


def write_dinov2(path):
    """Writes a DINOv2 to `path` under the names of Transformers, and returns its tensors.

    It has two blocks of two heads, and position embeddings for 56 px.
    """
    width = 128
    weights = {"embeddings.patch_embeddings.projection": (width, 3, 14, 14), "layernorm": (width,)}
    shapes = {
        "embeddings.cls_token": (1, 1, width),
        "embeddings.mask_token": (1, width),
        "embeddings.position_embeddings": (1, 17, width),
    }
    for block in ("encoder.layer.0", "encoder.layer.1"):
        for name in ("attention.query", "attention.key", "attention.value", "output.dense"):
            weights[f"{block}.attention.{name}"] = (width, width)
        weights[f"{block}.mlp.fc1"] = (4 * width, width)
        weights[f"{block}.mlp.fc2"] = (width, 4 * width)
        for number in (1, 2):
            weights[f"{block}.norm{number}"] = (width,)
            shapes[f"{block}.layer_scale{number}.lambda1"] = (width,)
    for name, shape in weights.items():
        shapes |= {f"{name}.weight": shape, f"{name}.bias": shape[:1]}
    return _write_random_tensors(shapes, path)


def compute_dinov2_features(tensors, images):
    def apply_dense(x, name):
        return x @ tensors[f"{name}.weight"].T + tensors[f"{name}.bias"]

    def apply_norm(x, name):
        x = (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-6)
        return x * tensors[f"{name}.weight"] + tensors[f"{name}.bias"]

    n, stem = len(images), "embeddings.patch_embeddings.projection"
    kernel = tensors[f"{stem}.weight"].transpose(2, 3, 1, 0)
    x = formulas.convolve(formulas.standardize(images), kernel, 14) + tensors[f"{stem}.bias"]
    x = np.concatenate([tensors["embeddings.cls_token"].repeat(n, 0), x.reshape(n, 16, -1)], 1)
    x += tensors["embeddings.position_embeddings"]
    for block in ("encoder.layer.0", "encoder.layer.1"):
        query, key, value = (
            apply_dense(apply_norm(x, f"{block}.norm1"), f"{block}.attention.attention.{name}")
            .reshape(n, 17, 2, 64)
            .swapaxes(1, 2)
            for name in ("query", "key", "value")
        )
        y = (formulas.softmax(query @ key.mT / 8) @ value).swapaxes(1, 2).reshape(x.shape)
        y = apply_dense(y, f"{block}.attention.output.dense")
        x += y * tensors[f"{block}.layer_scale1.lambda1"]
        y = apply_dense(apply_norm(x, f"{block}.norm2"), f"{block}.mlp.fc1")
        y = apply_dense(y * special.ndtr(y), f"{block}.mlp.fc2")
        x += y * tensors[f"{block}.layer_scale2.lambda1"]
    return apply_norm(x[:, 0], "layernorm")


def mock_hub(monkeypatch, directory, image_size):
    """Replaces each pretrained backbone with a tiny network of `image_size`, in `directory`."""

    def download_weights(weights, field):
        write_weights = write_dinov2 if "dinov2" in weights.repository else write_resnet
        write_weights(path := directory / "hub.safetensors")
        return path

    resized = {
        name: dataclasses.replace(weights, image_size=image_size)
        for name, weights in find_pretrained().items()
    }
    monkeypatch.setattr(model_loading, "download_weights", download_weights)
    monkeypatch.setattr(model_loading, "find_pretrained", lambda: resized)
