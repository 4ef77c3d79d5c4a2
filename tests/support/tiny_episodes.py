"""A few images and episodes, and a fine-tune method for them."""

import numpy as np

from issnet_jax.models.backbone import Backbone
from issnet_jax.registry import create_method
from tests.support import inputs

SIZE, HALF = 36, "bfloat16"
PIXELS, LABELS = inputs.create_pixels(6, SIZE), np.arange(6) % 2
IMAGES = PIXELS / np.float32(255)
BATCH = {"images": PIXELS, "stylized": PIXELS, "styles": PIXELS, "labels": LABELS}
SUPPORTS = np.stack([inputs.create_pixels(5, SIZE, seed) for seed in range(3)])
EPISODES = SUPPORTS, np.tile(LABELS[:5], (3, 1)), np.arange(3)


def create_finetune(module, **fields):
    """Returns a one-epoch, two-way `finetune` of `module`, with the options `fields`."""
    backbone = Backbone(inputs.create_variables(module, IMAGES), module, SIZE, SIZE)
    return create_method("finetune", backbone, 2, {"epochs": 1, **fields})
