"""Stage 1 with the paper's values: trains the teacher and writes D_al.

    issnet --config=teacher --config.data.root=DIR

For an accelerator: 100,000 steps at 224 px, and 35 GB of D_al. We have run only a few steps of it.
"""

from ml_collections import ConfigDict

from issnet_jax.config import defaults


def get_config() -> ConfigDict:
    config = defaults()
    config.name = "paper"
    config.stages = ("teacher",)
    return config
