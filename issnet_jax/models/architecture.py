"""The record that each file in architectures/ defines, and the lookup of those files by name."""

import dataclasses
import importlib
import pkgutil
from collections.abc import Callable, Mapping
from pathlib import Path

import flax.linen as nn

from issnet_jax.base.errors import UserError
from issnet_jax.models import architectures
from issnet_jax.models.hub import HubWeights
from issnet_jax.models.layers import Variables
from issnet_jax.models.tensors import Tensors, read_tensors


@dataclasses.dataclass(frozen=True)
class Pretrained(HubWeights):
    """A backbone's weights on the hub, with its default `image_size` in pixels."""

    image_size: int


@dataclasses.dataclass(frozen=True)
class Architecture:
    """A family of backbones. Each file in architectures/ defines one, as `ARCHITECTURE`.

    Attributes:
        name: Identifies the architecture in saved classifiers and stage records.
        module_class: Maps RGB images in [0, 1] and the keyword `train` to [n, d] features, and
            sows its feature maps in "intermediates". It has a field `precision`; its other fields
            are stored as JSON.
        convert_tensors: Returns the module and variables for a file's PyTorch tensors, or None if
            they are of another architecture. It raises a `UserError` if they are invalid.
        backbone_rates: The fine-tune's default ratio of the backbone's learning rate to the
            head's, for the protocols "paper" and "pretrained".
        pretrained: The weights on the hub, by the lowercase model name that users give.
    """

    name: str
    module_class: type[nn.Module]
    convert_tensors: Callable[[Tensors], tuple[nn.Module, Variables] | None]
    backbone_rates: Mapping[str, float]
    pretrained: Mapping[str, Pretrained] = dataclasses.field(default_factory=dict)


def find_architectures() -> dict[str, Architecture]:
    """Returns the `ARCHITECTURE` of each public module of `architectures`, by its stored name."""
    found: dict[str, Architecture] = {}
    for module_name in sorted(info.name for info in pkgutil.iter_modules(architectures.__path__)):
        if module_name.startswith("_"):
            continue
        module = importlib.import_module(f"{architectures.__name__}.{module_name}")
        architecture = getattr(module, "ARCHITECTURE", None)
        if not isinstance(architecture, Architecture):
            raise UserError(f"{module.__file__} must define ARCHITECTURE = Architecture(...).")
        if architecture.name in found:
            raise UserError(
                f"Invalid Architecture.name={architecture.name!r} in {module.__file__}: another "
                "architecture has that name."
            )
        found[architecture.name] = architecture
    return found


def get_architecture(name: str) -> Architecture:
    """Returns the architecture that is stored as `name`; raises a `UserError` if there is none."""
    by_name = find_architectures()
    if name not in by_name:
        raise UserError(
            f"Unknown architecture={name!r}: expected one of {', '.join(by_name)}. Add its file to "
            f"{architectures.__name__}."
        )
    return by_name[name]


def identify_architecture(module: nn.Module) -> Architecture:
    """Returns the architecture of the class of `module`, or of its nearest base class."""
    by_class = {entry.module_class: entry for entry in find_architectures().values()}
    for module_class in type(module).__mro__:
        if module_class in by_class:
            return by_class[module_class]
    raise UserError(f"No file in {architectures.__name__} defines {type(module).__name__}.")


def find_pretrained() -> dict[str, Pretrained]:
    """Returns the pretrained backbones of all architectures, by model name in sorted order."""
    tables = [architecture.pretrained for architecture in find_architectures().values()]
    merged = {name: weights for table in tables for name, weights in table.items()}
    return dict(sorted(merged.items()))


def import_backbone(path: Path) -> tuple[nn.Module, Variables]:
    """Returns the module and variables of the first architecture that converts the file `path`.

    Raises:
        UserError: No architecture converts it.
    """
    tensors, by_name = read_tensors(path), find_architectures()
    errors: list[UserError] = []
    for architecture in by_name.values():
        try:
            if converted := architecture.convert_tensors(tensors):
                return converted
        except UserError as error:  # another architecture may extend this one's tensor names
            errors.append(error)
    if errors:
        raise UserError(f"Cannot load {path}: {errors[0]}") from errors[0]
    raise UserError(
        f"Cannot load {path}: its tensor names match no architecture ({', '.join(by_name)}). "
        f"The first tensor is {min(tensors, default='missing')}."
    )
