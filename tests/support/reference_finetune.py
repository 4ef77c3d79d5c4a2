"""The reference's six fine-tune steps, for any way of running several episodes."""

import jax.numpy as jnp
import numpy as np

from issnet_jax.adaptation.finetune import Head, finetune_backbone
from issnet_jax.adaptation.finetune_protocols import resolve_options
from issnet_jax.adaptation.options import FineTuneOptions

# The third step is within rounding of a discontinuity in the gradient. About one summation order
# in eight falls on its other side, and then differs from the reference by 1e-2.
_INPUT_SCALES = 1 + np.finfo(np.float32).eps * np.arange(-4, 5, dtype=np.float32)


def measure_finetune_errors(backbone, vectors, map_episodes):
    """Returns each output's largest error, as the median over inputs that differ only by rounding.

    `map_episodes(function, backbone, scales)` stacks `function(backbone, scale)` for each scale.
    """

    def run_episode(backbone, scale):
        head = Head(vectors["head_kernel"], vectors["head_bias"])
        support = scale * (vectors["support"] / 255), jnp.array(vectors["support_labels"])
        options = resolve_options(FineTuneOptions(), backbone)
        tuned, head, losses = finetune_backbone(backbone, head, *support, vectors["order"], options)
        features = tuned.features(vectors["query"] / 255)
        return {"losses": losses, "query_features": features, "query_logits": head(features)}

    outputs = map_episodes(run_episode, backbone, _INPUT_SCALES)
    return {
        name: np.median([abs(output - vectors[name]).max() for output in np.asarray(stack)])
        for name, stack in outputs.items()
    }
