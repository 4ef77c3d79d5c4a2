"""MixStyle (Zhou et al., 2021): mixes feature statistics between the images of a batch."""

import contextlib
from collections.abc import Callable
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array

from issnet_jax.models.architectures.resnet import Block
from issnet_jax.models.teacher import Moments, compute_style_moments
from issnet_jax.shapes import FeatureMaps

_MIXED_BLOCKS = ("block1", "block2")
_BETA_CONCENTRATION = 0.1


def mix_statistics(maps: FeatureMaps, key: Array, probability: float) -> FeatureMaps:
    """Returns `maps`, each with a mixture of its own channel statistics and another image's.

    `key` samples the partners and the weights. The whole batch is mixed with `probability`, and is
    otherwise unchanged. No gradient flows through the statistics.
    """
    gate_key, partner_key, weight_key = jax.random.split(key, 3)
    own = jax.lax.stop_gradient(compute_style_moments(maps))
    partners = jax.random.permutation(partner_key, len(maps))
    weights = jax.random.beta(weight_key, _BETA_CONCENTRATION, _BETA_CONCENTRATION, (len(maps),))
    weights = jnp.where(jax.random.bernoulli(gate_key, probability), weights, 0)
    mixed = Moments(*(x + weights[:, None, None, None] * (x[partners] - x) for x in own))
    return ((maps - own.mean) * (mixed.std / own.std) + mixed.mean).astype(maps.dtype)


def mix_block_styles(key: Array, probability: float) -> contextlib.AbstractContextManager[None]:
    """Returns a context in which a ResNet applies `mix_statistics` in its first two stages.

    `key` and `probability` are as for that function. With `probability` 0 it has no effect.
    """

    def intercept_block(call: Callable[..., Any], args: Any, kwargs: Any, context: Any) -> Any:
        output, module = call(*args, **kwargs), context.module
        is_block_call = isinstance(module, Block) and context.method_name == "__call__"
        if not (is_block_call and module.name in _MIXED_BLOCKS):
            return output
        block_key = jax.random.fold_in(key, _MIXED_BLOCKS.index(module.name))
        return mix_statistics(output, block_key, probability)

    return nn.intercept_methods(intercept_block) if probability else contextlib.nullcontext()
