"""The fine-tune for pretrained backbones, whose features the paper's protocol destroys.

It starts as the method `prototypes`, freezes BatchNorm's statistics, and moves the backbone by
small Adam steps.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from issnet_jax.adaptation.finetune import FineTune
from issnet_jax.adaptation.prototypes import class_means, compute_count_bias, unit_length
from issnet_jax.shapes import Features, Images, Labels, Logits

# The initial logits are this multiple of the negative squared distances from the prototypes, in
# units of the support's variance.
_INVERSE_TEMPERATURE = 2.0
# The root mean square length of the head's inputs, which sets the effect of its learning rate.
_INPUT_LENGTH = 3.0


class StandardizedHead(NamedTuple):
    """A linear head on unit-length `features`, minus `center` and times `gain`."""

    kernel: Array
    bias: Array
    center: Array
    gain: Array

    def __call__(self, features: Features) -> Logits:
        center, gain = lax.stop_gradient((self.center, self.gain))
        return gain * (unit_length(features) - center) @ self.kernel + self.bias


class PretrainedFineTune(FineTune):
    """`FineTune` with a head from the prototypes and balanced epochs."""

    head_class = StandardizedHead

    def footprint(self, n_support: int) -> tuple[int, int]:
        """Returns the footprint of `FineTune` for `n_support` images, plus Adam's moments."""
        byte_count, pixel_count = super().footprint(n_support)
        moment_bytes = 2 * sum(x.nbytes for x in jax.tree.leaves(self.backbone.variables))
        return byte_count + moment_bytes, pixel_count

    def sample_epoch(self, labels: Labels, key: Array) -> Array:
        """Returns one epoch of indices into `labels`, sampled from `key` equally by class.

        With equal classes it includes every index. The last batch is filled, so that there is one
        step to compile.
        """
        count = len(labels) + -len(labels) % self.options.batch_size
        offset_key, order_key = jax.random.split(key)
        by_class = labels.argsort()
        weights = 1 / (self.n_way * jnp.bincount(labels, length=self.n_way)[labels[by_class]])
        positions = (jnp.arange(count) + jax.random.uniform(offset_key)) / count
        indices = jnp.searchsorted(weights.cumsum()[:-1], positions)
        return jax.random.permutation(order_key, by_class[indices])

    def create_head(self, images: Images, labels: Labels, key: Array) -> StandardizedHead:
        """Returns a head equal to the prototypes of `images` and `labels`. `key` is unused."""
        features = unit_length(self.backbone.compute_features_in_batches(images))
        means = class_means(features, labels, self.n_way)
        center = means.mean(0)
        variance = jnp.square(features - center).sum(1).mean() + 1e-8
        gain, scale = _INPUT_LENGTH * lax.rsqrt(variance), _INVERSE_TEMPERATURE / variance
        bias = compute_count_bias(features, labels, means) - jnp.square(means - center).sum(1)
        return StandardizedHead(2 * scale / gain * (means - center).T, scale * bias, center, gain)
