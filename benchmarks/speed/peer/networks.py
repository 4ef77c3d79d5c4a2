"""Our networks in PyTorch, with our layer names so that they load our weights."""

from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

_TORCH_PARAMETER_NAMES = {
    "kernel": "weight",
    "scale": "weight",
    "mean": "running_mean",
    "var": "running_var",
}


def load_variables(module: nn.Module, arrays: Mapping[str, np.ndarray], name: str) -> nn.Module:
    """Loads into `module` the variables that `arrays` has under `name`, and returns it."""
    state = module.state_dict()
    missing_keys = {key for key in state if not key.endswith("num_batches_tracked")}
    for path in (path.split("/") for path in arrays if path.startswith(f"{name}/")):
        *layers, leaf = path[2:]
        x, key = (
            torch.tensor(arrays["/".join(path)]),
            ".".join([*layers, _TORCH_PARAMETER_NAMES.get(leaf, leaf)]),
        )
        if leaf == "kernel" and layers[-1:] in (["up1"], ["up2"]):  # from one kernel per phase
            x = x.unflatten(3, (2, 2, -1)).flip(0, 1).permute(2, 5, 0, 3, 1, 4)
            x = x.reshape(state[key].shape)
        elif leaf == "kernel":
            x = x.permute(3, 2, 0, 1) if x.ndim == 4 else x.T
        state[key] = x
        missing_keys.remove(key)
    assert not missing_keys, missing_keys
    module.load_state_dict(state)
    return module


def to_flax_kernel(kernel: Tensor) -> Tensor:
    """Returns a copy of the convolution `kernel`, transposed from OIHW to HWIO."""
    return kernel.detach().permute(2, 3, 1, 0).clone()


class Standardize(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        statistics = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[..., None, None]
        self.register_buffer("statistics", statistics, persistent=False)

    def forward(self, x: Tensor) -> Tensor:
        """Normalizes `x`, NCHW in [0, 1], by ImageNet's mean and standard deviation."""
        return (x - self.statistics[0]) / self.statistics[1]


def create_conv(
    in_channels: int, out_channels: int, kernel_size: int, stride: int = 1, **options: object
) -> nn.Conv2d:
    """Returns a padded convolution from `in_channels` to `out_channels`.

    `kernel_size`, `stride` and `options` are as for `nn.Conv2d`.
    """
    padding = (kernel_size - 1) * options.get("dilation", 1) // 2
    return nn.Conv2d(in_channels, out_channels, kernel_size, stride, padding, **options)


class ResidualBlock(nn.Module):
    def __init__(self, in_channels: int, shapes: list[tuple[int, int, int]], stride: int) -> None:
        """`shapes` has each convolution's (channels, kernel size, stride), from `in_channels` on.

        `stride` is that of the shortcut.
        """
        super().__init__()
        self.depth, out_channels = len(shapes), shapes[-1][0]
        self.has_projection = stride > 1 or in_channels != out_channels
        if self.has_projection:
            self.shortcut = create_conv(in_channels, out_channels, 1, stride, bias=False)
            self.shortcut_norm = nn.BatchNorm2d(out_channels)
        for number, shape in enumerate(shapes, 1):
            self.add_module(f"conv{number}", create_conv(in_channels, *shape, bias=False))
            self.add_module(f"norm{number}", nn.BatchNorm2d(in_channels := shape[0]))

    def forward(self, x: Tensor) -> Tensor:
        """Applies the block to the feature maps `x`."""
        y = x
        for number in range(1, self.depth + 1):
            y = getattr(self, f"conv{number}")(y if number == 1 else y.relu_())
            y = getattr(self, f"norm{number}")(y)
        return y.add_(self.shortcut_norm(self.shortcut(x)) if self.has_projection else x).relu_()


def build_resnet(depths: tuple[int, ...] = (1, 1, 1, 1), bottleneck: bool = False) -> nn.Module:
    """Returns a ResNet with `depths` blocks per stage, which are bottlenecks if `bottleneck`."""
    net, in_channels = nn.Sequential(Standardize()), 64
    net.stem, net.stem_norm = create_conv(3, 64, 7, 2, bias=False), nn.BatchNorm2d(64)
    net.relu, net.pool = nn.ReLU(inplace=True), nn.MaxPool2d(3, 2, 1)
    for stage, depth in enumerate(depths):
        for index in range(depth):
            width, stride = 64 * 2**stage, 2 if stage and not index else 1
            shapes = [(width, 3, stride), (width, 3, 1)]
            if bottleneck:
                shapes = [(width, 1, 1), (width, 3, stride), (4 * width, 1, 1)]
            name = f"block{stage + 1}" + (f"_{index}" if index else "")
            net.add_module(name, ResidualBlock(in_channels, shapes, stride))
            in_channels = shapes[-1][0]
    net.mean, net.flatten = nn.AdaptiveAvgPool2d(1), nn.Flatten()
    return net


class TransformerBlock(nn.Module):
    """A pre-norm block with LayerScale, on tokens of `width`."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.norm1, self.norm2 = nn.LayerNorm(width, 1e-6), nn.LayerNorm(width, 1e-6)
        self.query, self.key, self.value, self.attended = (nn.Linear(width, width) for _ in "qkva")
        self.expand, self.contract = nn.Linear(width, 4 * width), nn.Linear(4 * width, width)
        self.gain1, self.gain2 = (nn.Parameter(torch.ones(width)) for _ in range(2))

    def forward(self, tokens: Tensor, query_count: int | None) -> Tensor:
        """Returns the outputs for the first `query_count` of `tokens`, or for all if it is None."""
        x = self.norm1(tokens)
        parts = self.query(x[:, :query_count]), self.key(x), self.value(x)
        heads = [part.unflatten(2, (-1, 64)).transpose(1, 2) for part in parts]
        x = functional.scaled_dot_product_attention(*heads).transpose(1, 2).flatten(2)
        tokens = tokens[:, :query_count] + self.gain1 * self.attended(x)
        return tokens + self.gain2 * self.contract(functional.gelu(self.expand(self.norm2(tokens))))


class Dinov2(nn.Module):
    """DINOv2 of `width`. With `class_token_only`, the last block skips the patches, like ours."""

    def __init__(self, class_token_only: bool, width: int = 384) -> None:
        super().__init__()
        self.class_token_only, self.standardize = class_token_only, Standardize()
        self.patches, self.norm = nn.Conv2d(3, width, 14, 14), nn.LayerNorm(width, 1e-6)
        self.positions = nn.Parameter(torch.zeros(1, 1 + 37**2, width))
        self.class_token = nn.Parameter(torch.zeros(1, 1, width))
        for number in range(1, 13):
            self.add_module(f"block{number}", TransformerBlock(width))

    def forward(self, images: Tensor) -> Tensor:
        """Returns the class token of each of `images`."""
        x = self.patches(self.standardize(images))
        grid = self.positions[:, 1:].mT.unflatten(2, (37, 37))
        x = (x + functional.interpolate(grid, x.shape[2:], mode="bicubic")).flatten(2).mT
        class_token = (self.class_token + self.positions[:, :1]).expand(x.shape[0], -1, -1)
        tokens = torch.cat([class_token, x], 1)
        for number in range(1, 13):
            query_count = 1 if self.class_token_only and number == 12 else None
            tokens = getattr(self, f"block{number}")(tokens, query_count)
        return self.norm(tokens[:, 0])


class VGG19(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.standardize, in_channels = Standardize(), 3
        for block, (width, depth) in enumerate(
            [(64, 2), (128, 2), (256, 4), (512, 4), (512, 4)], 1
        ):
            for index in range(1, depth + 1):
                self.add_module(
                    f"conv{block}_{index}", create_conv(in_channels, in_channels := width, 3)
                )

    def forward(self, x: Tensor, layer_names: list[str]) -> list[Tensor]:
        """Returns the activations of `x` at `layer_names`, and computes no later layer."""
        x, activations = self.standardize(x), {}
        for name, layer in list(self.named_children())[1:]:
            if name.endswith("_1") and activations:
                x = functional.max_pool2d(x, 2)
            x = activations[name.replace("conv", "relu")] = layer(x).relu_()
            if max(layer_names) in activations:
                break
        return [activations[name] for name in layer_names]


class Teacher(nn.Module):
    def __init__(self, arrays: Mapping[str, np.ndarray]) -> None:
        """Takes its sizes and weights from `arrays`."""
        super().__init__()
        width = len(arrays["teacher/params/encoder/stem/bias"])
        classifier_width = len(arrays["teacher/params/classifier/norm1/bias"])
        self.blocks = sum(path.endswith("_conv1/bias") for path in arrays)
        feature_width, reflect_padding = 4 * width, {"padding_mode": "reflect"}
        self.standardize, encoder = Standardize(), nn.ModuleDict()
        encoder["stem"] = create_conv(3, width, 7, **reflect_padding)
        encoder["down1"], encoder["down2"] = (
            create_conv(width, feature_width // 2, 4, 2),
            create_conv(feature_width // 2, feature_width, 4, 2),
        )
        for block in range(1, self.blocks + 1):
            encoder[f"block{block}_conv1"] = create_conv(
                feature_width, feature_width, 3, dilation=2, **reflect_padding
            )
            encoder[f"block{block}_conv2"] = create_conv(
                feature_width, feature_width, 3, **reflect_padding
            )
        decoder = nn.Sequential()
        decoder.up1, decoder.relu1 = (
            nn.ConvTranspose2d(feature_width, feature_width // 2, 4, 2, 1),
            nn.ReLU(True),
        )
        decoder.up2, decoder.relu2 = (
            nn.ConvTranspose2d(feature_width // 2, width, 4, 2, 1),
            nn.ReLU(True),
        )
        decoder.output, decoder.tanh = create_conv(width, 3, 7, **reflect_padding), nn.Tanh()
        classifier, in_channels = nn.Sequential(), feature_width
        for i, (out_channels, stride) in enumerate(
            [
                (classifier_width, 2),
                (classifier_width, 1),
                (2 * classifier_width, 2),
                (2 * classifier_width, 1),
            ],
            1,
        ):
            classifier.add_module(
                f"conv{i}", create_conv(in_channels, out_channels, 3, stride, bias=False)
            )
            classifier.add_module(f"norm{i}", nn.BatchNorm2d(in_channels := out_channels))
            classifier.add_module(f"relu{i}", nn.ReLU(True))
        classifier.mean, classifier.flatten = nn.AdaptiveAvgPool2d(1), nn.Flatten()
        classifier.output = nn.Linear(
            in_channels, len(arrays["teacher/params/classifier/output/bias"])
        )
        self.encoder, self.decoder, self.classifier = encoder, decoder, classifier
        load_variables(self, arrays, "teacher")

    def encode(self, images: Tensor, style: list | None = None) -> tuple[Tensor, list]:
        """Returns the features of `images`, and each layer's mean and deviation before CrossNorm.

        CrossNorm applies the moments `style`, if they are given.
        """
        moments, layers = [], iter(self.encoder.values())

        def apply_layer(x: Tensor) -> Tensor:
            x = next(layers)(x)
            mean = x.mean((2, 3), keepdim=True)
            centered = x - mean
            std = (centered.square().mean((2, 3), keepdim=True) + 1e-5).sqrt()
            moments.append((mean, std))
            if style is None:
                return x
            new_mean, new_std = style[len(moments) - 1]
            return centered * (new_std / std).to(x.dtype) + new_mean.to(x.dtype)

        x = apply_layer(apply_layer(apply_layer(self.standardize(images)).relu()).relu()).relu()
        for _ in range(self.blocks):
            x = x + apply_layer(apply_layer(x).relu())
        return x, moments

    def decode(self, features: Tensor) -> Tensor:
        """Returns images in [0, 1] from `features`."""
        return (self.decoder(features) + 1) / 2
