"""The student M of section 2.2."""

import flax.linen as nn

from issnet_jax.models.architectures.resnet import ResNet
from issnet_jax.shapes import Features, Images, Logits


class Student(nn.Module):
    """The backbone with a linear classifier over the source's classes.

    It maps RGB `images` in [0, 1] to features and logits. With `train`, BatchNorm uses batch
    statistics.
    """

    n_classes: int
    backbone: ResNet = ResNet()

    @nn.compact
    def __call__(self, images: Images, *, train: bool = False) -> tuple[Features, Logits]:
        features = self.backbone(images, train=train)
        return features, nn.Dense(self.n_classes, name="classifier")(features)
