"""Stage 2 with the paper's values: trains the student, after the teacher if there is none.

    issnet --config=student --config.data.root=DIR

For an accelerator: 300,000 steps at 224 px. We have run only a few steps of it.
"""

from ml_collections import ConfigDict

from issnet_jax.config import defaults


def get_config() -> ConfigDict:
    config = defaults()
    config.name = "paper"
    config.stages = ("student",)
    return config
