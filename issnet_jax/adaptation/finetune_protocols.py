"""Selects the fine-tune's protocol and default options for a backbone."""

import dataclasses

from issnet_jax.adaptation.finetune import FineTune
from issnet_jax.adaptation.options import FineTuneOptions
from issnet_jax.adaptation.pretrained_finetune import PretrainedFineTune
from issnet_jax.augment import CHESTX_VIEWS, TARGET_VIEWS, View
from issnet_jax.base.errors import UserError
from issnet_jax.models.architectures.resnet import is_resnet10
from issnet_jax.models.backbone import Backbone

_PAPER_EPOCHS = 100
_PRETRAINED_PASSES = 5  # over each support image, of which an epoch makes one for each view


class AutoFineTune(FineTune):
    """The registered method `finetune`. Its instances are of the protocol's own class."""

    @classmethod
    def from_options(  # type: ignore[override]
        cls, n_way: int, backbone: Backbone, options: FineTuneOptions, target: str
    ) -> FineTune:
        """Returns the fine-tune of `backbone` to `n_way` classes, by the protocol of `options`.

        The `target` ChestX has views of its own.
        """
        options = resolve_options(options, backbone)
        augmented_views = CHESTX_VIEWS if target.lower() == "chestx" else TARGET_VIEWS
        views = augmented_views if options.augment else (View(),)
        method_class = FineTune if options.protocol == "paper" else PretrainedFineTune
        return method_class(n_way, backbone, views, options=options)


def resolve_options(options: FineTuneOptions, backbone: Backbone) -> FineTuneOptions:
    """Returns `options` with the protocol, epochs and backbone rate that suit `backbone`."""
    protocol = options.protocol
    if protocol == "auto":
        protocol = "paper" if is_resnet10(backbone.module) else "pretrained"
    is_paper = protocol == "paper"
    if options.backbone_momentum and not is_paper:
        raise UserError(
            "finetune.backbone_momentum=True needs finetune.protocol=paper: the pretrained "
            "protocol trains the backbone with Adam."
        )
    pretrained_epochs = _PRETRAINED_PASSES // (len(TARGET_VIEWS) if options.augment else 1)
    return dataclasses.replace(
        options,
        protocol=protocol,
        epochs=options.epochs or (_PAPER_EPOCHS if is_paper else pretrained_epochs),
        backbone_rate=options.backbone_rate or backbone.architecture.backbone_rates[protocol],
        head_from_prototypes=options.head_from_prototypes or not is_paper,
    )
