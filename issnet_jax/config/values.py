"""Reading a config's fields, and the values that derive from several of them."""

from typing import Any

from ml_collections import ConfigDict

from issnet_jax.base.fields import list_fields
from issnet_jax.config.schema import Config


def flatten_config(config: ConfigDict, prefix: str = "") -> dict[str, Any]:
    """Returns every value of `config` by its dotted name, which starts with `prefix`."""
    fields: dict[str, Any] = {}
    for key, value in config.items():
        is_section = isinstance(value, ConfigDict)
        fields |= flatten_config(value, f"{prefix}{key}.") if is_section else {prefix + key: value}
    return fields


def export_config(config: ConfigDict) -> dict[str, Any]:
    """Returns `config` as JSON. A study's variants, which are functions, are listed by name."""
    exported = config.to_dict()
    if "study" in config:
        exported["study"]["variants"] = list(config.study.variants)
    return exported


def get_field_defaults() -> dict[str, Any]:
    """Returns the default of each field of the schema, by its dotted name."""
    return {name: spec.default for name, spec in list_fields(Config).items()}


def select_fingerprinted(
    config: ConfigDict, section: str, schema: type | None = None
) -> dict[str, Any]:
    """Returns the fields of a `section` of `config` that a finished stage must have been run with.

    `schema` restricts them to one base class of the section's schema.
    """
    specs = list_fields(schema or type(getattr(Config(), section)), f"{section}.")
    return {
        name: config[section][spec.key]
        for name, spec in sorted(specs.items())
        if spec.is_fingerprinted
    }


def get_episode_seed(config: ConfigDict) -> int:
    """Returns the seed that `config` samples its episodes with."""
    return config.seed if config.finetune.episode_seed < 0 else config.finetune.episode_seed


def get_stored_size(config: ConfigDict) -> int:
    """Returns the size that `config` resizes images to, before any view is cropped from them."""
    return config.data.stored_size or compute_stored_size(config.data.image_size)


def compute_stored_size(image_size: int) -> int:
    """Returns the default stored size for `image_size`.

    The benchmark leaves a margin for cropping (257 px for 224). Smaller images have none to spare.
    """
    return int(1.15 * image_size) if image_size >= 224 else image_size
