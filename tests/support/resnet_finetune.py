"""The method `finetune` on a narrow ResNet."""

import numpy as np

from issnet_jax.models.architectures.resnet import ResNet
from issnet_jax.models.backbone import Backbone
from issnet_jax.registry import create_method
from tests.support import inputs


def create_resnet_finetune(target="any", depths=(1, 1, 1, 1), **fields):
    module = ResNet(4, depths)
    backbone = Backbone(inputs.create_variables(module, np.zeros((1, 36, 36, 3))), module, 36, 40)
    return create_method("finetune", backbone, 2, fields, target)
