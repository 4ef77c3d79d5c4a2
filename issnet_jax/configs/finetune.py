"""Stage 3 with the paper's values: fine-tunes on every target, with DA and LP.

    issnet --config=finetune --config.data.root=DIR

For an accelerator: 1.9 million steps a target at 5 shots. We have run only a few steps of it.
"""

from ml_collections import ConfigDict

from issnet_jax.config import defaults


def get_config() -> ConfigDict:
    config = defaults()
    config.name = "paper"
    config.stages = ("finetune",)
    return config
