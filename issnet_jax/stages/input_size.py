"""Applies `data.image_size` and `data.stored_size` to a model that has sizes of its own."""

from pathlib import Path

from issnet_jax.base.errors import UserError
from issnet_jax.models.backbone import Backbone
from issnet_jax.storage.model_loading import is_pretrained


def apply_requested_sizes(
    backbone: Backbone, model: str | Path, image_size: int | None, stored_size: int = 0
) -> Backbone:
    """Returns `backbone`, which was opened from `model`, at the sizes that the user has set.

    `image_size` is None, and `stored_size` is 0, where the user has not set it.

    Raises:
        UserError: `model` was trained or saved at other sizes.
    """
    if is_pretrained(model):
        image_size = image_size or backbone.image_size
        if 0 < stored_size < image_size:
            raise UserError(
                f"Invalid data.stored_size={stored_size}: {model} takes {image_size} px images. "
                "Set data.image_size too."
            )
        return backbone.replace(image_size=image_size, stored_size=stored_size or image_size)
    for name, requested_size in {"image_size": image_size, "stored_size": stored_size}.items():
        if requested_size and requested_size != (model_size := getattr(backbone, name)):
            raise UserError(
                f"Invalid data.{name}={requested_size}: the model in {model} is fixed at "
                f"{model_size}. Remove data.{name}, or set it to {model_size}. To evaluate it at "
                "another size, set finetune.image_size."
            )
    return backbone
