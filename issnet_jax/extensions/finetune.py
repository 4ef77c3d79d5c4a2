"""Finetune (Guo et al., 2020): plain cross-entropy, then the fine-tune with neither DA nor LP.

The loss and the method are ISSNet's own, so this is only a variant.
"""

from ml_collections import ConfigDict

from issnet_jax.extensions._classical import configure_baseline


def variant(config: ConfigDict) -> None:
    """Changes `config` into the study's variant that trains and evaluates Finetune."""
    configure_baseline(config, "ce")
    config.finetune.update(augment=False, propagate=False)
