"""A trained feature extractor: the interface between models and few-shot methods."""

import dataclasses
import math
import operator
from typing import Any, Protocol

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from flax import struct

from issnet_jax.base.errors import get_first_line
from issnet_jax.base.hashing import compute_digest
from issnet_jax.models.architecture import Architecture, get_architecture, identify_architecture
from issnet_jax.models.layers import Variables
from issnet_jax.shapes import FeatureMaps, Features, Images
from issnet_jax.tuning import select_image_batch_size

ADDED_KEY = "added"  # the key of the weights that extensions' losses have trained
_UNSTORED_FIELDS = ("parent", "name", "precision")


class Extractor(Protocol):
    """A pytree that maps each image to a feature vector."""

    @property
    def image_size(self) -> int: ...

    def features(self, images: Images) -> Features:
        """Returns the [n, d] features of RGB `images` in [0, 1]."""


class Backbone(struct.PyTreeNode):
    """A module with its variables. It is a pytree, so jit takes them as arguments, not constants.

    Images are resized to `stored_size`, and the module's input is a view of `image_size` cropped
    from that. The module takes RGB in [0, 1] and applies its own normalization.
    """

    variables: Variables
    module: nn.Module = struct.field(pytree_node=False)
    image_size: int = struct.field(pytree_node=False)
    stored_size: int = struct.field(pytree_node=False)

    @property
    def architecture(self) -> Architecture:
        """The architecture of `module`."""
        return identify_architecture(self.module)

    @property
    def added(self) -> dict[str, Variables]:
        """The variables of each extension's loss that has any, by the name of the loss."""
        return self.variables.get(ADDED_KEY, {})

    def features(self, images: Images) -> Features:
        """Returns the [n, d] features of RGB `images` in [0, 1]."""
        features: Any = self.module.apply(self.variables, images)
        return features

    def features_and_maps(self, images: Images) -> tuple[Features, list[FeatureMaps]]:
        """Returns the features of square `images`, and their feature maps at up to four depths."""
        features, intermediates = self.module.apply(self.variables, images, mutable="intermediates")
        maps = [x.reshape(len(x), -1, x.shape[-1]) for x in jax.tree.leaves(intermediates)]
        return features, [x.reshape(len(x), math.isqrt(x.shape[1]), -1, x.shape[2]) for x in maps]

    def compute_features_in_batches(self, images: Images) -> Features:
        """Returns the features of any number of `images`, in one program with bounded memory."""
        batch_count = math.ceil(len(images) / select_image_batch_size(self.image_size))
        padded = jnp.pad(images, [(0, -len(images) % batch_count), (0, 0), (0, 0), (0, 0)])
        features = jax.lax.map(self.features, padded.reshape(batch_count, -1, *images.shape[1:]))
        return jax.lax.collapse(features, 0, 2)[: len(images)]

    def with_precision(self, precision: str) -> "Backbone":
        """Returns a copy whose module computes in the dtype `precision`."""
        return self.replace(module=self.module.clone(precision=precision))

    def describe(self) -> dict[str, Any]:
        """Returns the architecture and the sizes as JSON. Each run chooses the precision."""
        names = [field.name for field in dataclasses.fields(self.module)]
        fields = {n: getattr(self.module, n) for n in names if n not in _UNSTORED_FIELDS}
        sizes = {"image_size": self.image_size, "stored_size": self.stored_size}
        return {"architecture": self.architecture.name, **fields, **sizes}

    @classmethod
    def from_description(cls, description: dict[str, Any], variables: Variables) -> "Backbone":
        """Returns the backbone with `variables` and the `description` from `describe`."""
        fields: Any = {k: tuple(v) if isinstance(v, list) else v for k, v in description.items()}
        sizes = fields.pop("image_size"), fields.pop("stored_size")
        module_class = get_architecture(fields.pop("architecture")).module_class
        return cls(variables, module_class(**fields), *sizes)


def restore_backbone(description: Any, variables: Variables) -> Backbone:
    """Returns `Backbone.from_description`, for a `description` that no checksum has verified.

    Raises:
        ValueError: `description` is invalid or does not match the shapes in `variables`.
    """
    try:
        backbone = Backbone.from_description(description, variables)
        if not 0 < backbone.image_size <= operator.index(backbone.stored_size):
            raise ValueError(
                f"image_size={backbone.image_size} is not from 1 to "
                f"stored_size={backbone.stored_size}"
            )
        shape = 1, backbone.image_size, backbone.image_size, 3
        jax.eval_shape(Backbone.features, backbone, jax.ShapeDtypeStruct(shape, "float32"))
    except Exception as error:  # Flax and JAX raise many types for mismatched variables
        reason = f"{type(error).__name__}: {get_first_line(error)}"
        raise ValueError(f"the backbone does not match its description ({reason})") from error
    return backbone


def compute_weights_digest(variables: Variables) -> str:
    """Returns a digest of the arrays in `variables`."""
    return compute_digest(*map(np.asarray, jax.tree.leaves(variables)))
