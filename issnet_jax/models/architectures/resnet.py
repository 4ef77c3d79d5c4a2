"""ResNets (He et al., 2016).

The default is the ResNet10 of the BSCD-FSL benchmark (Guo et al., 2020).
"""

import functools

import flax.linen as nn

from issnet_jax.models.architecture import Architecture, Pretrained
from issnet_jax.models.conversion import build_name_mapper, convert_variables, count_layers
from issnet_jax.models.layers import BatchNorm, Conv, Variables, standardize_images
from issnet_jax.models.tensors import Tensors
from issnet_jax.ops import Window, mean_pool, relu
from issnet_jax.shapes import FeatureMaps, Features, Images

_Conv = functools.partial(
    Conv, use_bias=False, kernel_init=nn.initializers.variance_scaling(2.0, "fan_out", "normal")
)
_STAGES = range(1, 5)
_BSCD_NAMES = {
    **{"stem": "feature.trunk.0", "stem_norm": "feature.trunk.1"},
    **{f"block{stage}": f"feature.trunk.{stage + 3}" for stage in _STAGES},
    **{"conv1": "C1", "norm1": "BN1", "conv2": "C2", "norm2": "BN2", "shortcut_norm": "BNshortcut"},
}
_TORCHVISION_NAMES = {
    **{"stem": "conv1", "stem_norm": "bn1", "norm1": "bn1", "norm2": "bn2", "norm3": "bn3"},
    **{"shortcut": "downsample.0", "shortcut_norm": "downsample.1"},
}
_BODY_PREFIXES = ("feature.", "layer", "encoder.")


class Block(nn.Module):
    """A residual block on `x`. With `train`, BatchNorm uses and updates batch statistics."""

    width: int
    stride: int
    bottleneck: bool

    @nn.compact
    def __call__(self, x: FeatureMaps, *, train: bool) -> FeatureMaps:
        width, y = self.width, x
        basic = [(width, 3, self.stride), (width, 3, 1)]
        bottleneck = [(width, 1, 1), (width, 3, self.stride), (4 * width, 1, 1)]
        for number, shape in enumerate(bottleneck if self.bottleneck else basic, 1):
            y = _Conv(*shape, name=f"conv{number}")(y if number == 1 else relu(y))
            y = BatchNorm(name=f"norm{number}")(y, train=train)
        if x.shape != y.shape:
            x = _Conv(y.shape[-1], 1, self.stride, name="shortcut")(x)
            x = BatchNorm(name="shortcut_norm")(x, train=train)
        return relu(x + y)


class ResNet(nn.Module):
    """Maps RGB `images` in [0, 1], of any size, to `8 * width` features; `32 *` with `bottleneck`.

    `depths` holds each stage's block count. With `train`, BatchNorm uses batch statistics.
    """

    width: int = 64
    depths: tuple[int, ...] = (1, 1, 1, 1)
    bottleneck: bool = False
    precision: str = "float32"

    @nn.compact
    def __call__(self, images: Images, *, train: bool = False) -> Features:
        x = _Conv(self.width, 7, 2, name="stem")(standardize_images(images, self.precision))
        # ReLU commutes with the max-pool, and is cheaper after it.
        x = relu(BatchNorm(pool=Window(3, 2, 1), name="stem_norm")(x, train=train))
        for stage, depth in enumerate(self.depths):
            for index in range(depth):
                name = f"block{stage + 1}" + (f"_{index}" if index else "")
                stride = 2 if stage and not index else 1
                x = Block(self.width * 2**stage, stride, self.bottleneck, name=name)(x, train=train)
            self.sow("intermediates", "maps", x)
        return mean_pool(x)


def is_resnet10(module: nn.Module) -> bool:
    """Returns whether `module` is a ResNet with the student's depths, at any width."""
    return isinstance(module, ResNet) and module.depths == ResNet.depths


def infer_resnet(variables: Variables) -> ResNet:
    """Returns the ResNet that has the layer names and the width of `variables`."""
    params = variables["params"]
    stage_names = [name.partition("_")[0] for name in params]
    depths = tuple(stage_names.count(f"block{stage}") for stage in _STAGES)
    return ResNet(params["stem"]["kernel"].shape[-1], depths, "conv3" in params["block1"])


def _convert_tensors(tensors: Tensors) -> tuple[ResNet, Variables] | None:
    """Converts BSCD-FSL's ResNet10, or a ResNet of torchvision or timm."""
    if "feature.trunk.0.weight" in tensors:
        module, map_name = ResNet(), build_name_mapper(_BSCD_NAMES)
    elif {"conv1.weight", "layer4.0.conv1.weight"} <= tensors.keys():
        depths = tuple(count_layers(tensors, f"layer{i}.{{}}.conv1.weight") for i in _STAGES)
        module = ResNet(len(tensors["conv1.weight"]), depths, "layer4.0.conv3.weight" in tensors)
        map_name = build_name_mapper(_TORCHVISION_NAMES, "layer{}.{}".format)
    else:
        return None
    return module, convert_variables(module, tensors, map_name, _BODY_PREFIXES)


ARCHITECTURE = Architecture(
    name="resnet",
    module_class=ResNet,
    convert_tensors=_convert_tensors,
    backbone_rates={"paper": 1.0, "pretrained": 3e-3},
    pretrained={
        "resnet18": Pretrained(
            repository="timm/resnet18.a1_in1k",
            revision="491b427b45c94c7fb0e78b5474cc919aff584bbf",
            sha256="80c49dee3da4822c009c5a7fe591e9223c5a2cfcf95a4067ca4dfb5a7b89c612",
            image_size=224,
        ),
        "resnet50": Pretrained(
            repository="timm/resnet50.a1_in1k",
            revision="767268603ca0cb0bfe326fa87277f19c419566ef",
            sha256="773525d5821de224f8f30c33377b7a795d7863e08522698200d3217d3f2a41bb",
            image_size=224,
        ),
    },
)
