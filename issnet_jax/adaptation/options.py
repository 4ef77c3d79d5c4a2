"""The options of the built-in methods. They are fields of the config section `finetune`."""

import dataclasses
from collections.abc import Sequence
from typing import Annotated, Any, Literal

import pydantic

from issnet_jax.adaptation.descriptors import MAX_VIEWS
from issnet_jax.base.fields import (
    Momentum,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    declare_field,
)


@dataclasses.dataclass(frozen=True)
class BestOptions:
    """The options of the methods `best` and `best-transductive`."""

    views: Annotated[int, pydantic.Field(ge=0, le=MAX_VIEWS)] = declare_field(
        0,
        "views of each image for the two `best` methods: up to 8 with `windows`, and 16 with "
        "`zooms`. 0 selects as many as cost one view of DINOv2-small: all for a ResNet10 at 96 px "
        "and 4 at 224 px, 2 for `resnet18`, and 1 for larger models",
    )
    descriptor: Literal["auto", "windows", "zooms"] = declare_field(
        "auto",
        "the [descriptor](method.md#methods-that-are-not-in-the-paper) of those two methods: "
        "`windows` or `zooms`. `auto` is `windows` on a ResNet10, and otherwise `zooms`",
    )


@dataclasses.dataclass(frozen=True)
class FineTuneOptions:
    """The options of the method `finetune`."""

    augment: bool = declare_field(True, "DA: several views of each support image and query")
    propagate: bool = declare_field(True, "LP: label propagation over the queries")
    protocol: Literal["auto", "paper", "pretrained"] = declare_field(
        "auto",
        "`paper`, or [`pretrained`](method.md#fine-tuning-a-pretrained-backbone). `auto` is "
        "`paper` on a ResNet10, and `pretrained` on any other backbone",
    )
    epochs: NonNegativeInt = declare_field(
        0, "epochs of each episode. 0 is 100 under `paper`; under `pretrained` 5, or 1 with DA"
    )
    batch_size: PositiveInt = declare_field(4, "images in each step")
    learning_rate: PositiveFloat = declare_field(0.01, "of the head's SGD")
    momentum: Momentum = declare_field(0.9, "of the head's SGD")
    dampening: Momentum = declare_field(0.9, "of the head's SGD")
    weight_decay: NonNegativeFloat = declare_field(1e-3, "of the head's SGD")
    backbone_rate: NonNegativeFloat = declare_field(
        0.0,
        "the backbone's learning rate divided by the head's. 0 is 1, or 0.001 for DINOv2; under "
        "`pretrained` 0.003, or 0.0002 for DINOv2",
    )
    backbone_momentum: bool = declare_field(
        False, "give the backbone the head's momentum, dampening and decay; only under `paper`"
    )
    head_from_prototypes: bool = declare_field(
        False,
        "start the head at the class means, scaled to unit length. `pretrained` always starts "
        "from prototypes",
    )


def select_recorded_options(options: Any, required_names: Sequence[str]) -> dict[str, Any]:
    """Returns the fields of `options` that identify a result.

    They are those in `required_names`, and any other that differs from its default. An option that
    a later release adds therefore keeps the stored scores valid.
    """
    changed = [f.name for f in dataclasses.fields(options) if getattr(options, f.name) != f.default]
    return {name: getattr(options, name) for name in (*required_names, *changed)}
