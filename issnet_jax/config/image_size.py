"""Distinguishes the `data.image_size` of a shipped config from one that the user has set."""

from ml_collections import ConfigDict, FieldReference

from issnet_jax.config.schema import DataConfig


class _PresetSize(int):
    """A training size that a shipped config chose. Any assignment replaces it by a plain int."""


def set_preset_image_size(config: ConfigDict, image_size: int) -> None:
    """Sets `image_size` in `config` for training, and leaves a trained model its own input size."""
    del config.data["image_size"]
    config.data.image_size = FieldReference(_PresetSize(image_size), field_type=int)


def get_requested_image_size(config: ConfigDict) -> int | None:
    """Returns `data.image_size` of `config`; None if it is the default, or a shipped preset."""
    image_size = config.data.image_size
    is_preset = isinstance(image_size, _PresetSize) or image_size == DataConfig.image_size
    return None if is_preset else image_size
