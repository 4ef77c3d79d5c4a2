"""All three stages with the paper's values, on the paper's 15 datasets.

    issnet --config=paper --config.data.root=DIR

For accelerators. We have never run it at full size, so its time and accuracy are unmeasured.
"""

from ml_collections import ConfigDict

from issnet_jax.config import defaults


def get_config() -> ConfigDict:
    return defaults()
