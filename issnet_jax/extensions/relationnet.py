"""RelationNet (Sung et al., 2018): a small network compares a query's last map with each class's
mean map, and is trained with the backbone on episodes. Inductive.

Its scores go through a softmax, as in Chen et al. (2019), and not a squared error.
"""

import math
from typing import Any, Self

import flax.linen as nn
import jax
import jax.numpy as jnp
from flax import struct
from jax import Array
from ml_collections import ConfigDict

from issnet_jax.adaptation.method import Method, State
from issnet_jax.adaptation.prototypes import class_means
from issnet_jax.extensions._classical import configure_baseline
from issnet_jax.losses import cross_entropy
from issnet_jax.models.backbone import Backbone
from issnet_jax.models.layers import HE_NORMAL, BatchNorm, Conv, Variables
from issnet_jax.ops import mean_pool
from issnet_jax.shapes import FeatureMaps, Features, Images, Labels, Logits, Scalar
from issnet_jax.steps.added_losses import LossContext, StudentLoss

VERSION = 2
_WIDTH = 64


def _init_difference_kernel(key: Array, shape: Any, dtype: Any = "float32") -> Array:
    """Returns a kernel whose halves are opposite, so that it convolves the two maps' difference.

    With independent halves, a short run is spent on learning to compare at all.
    """
    half = HE_NORMAL(key, (*shape[:-1], _WIDTH), dtype)
    return jnp.concatenate([half, -half], -1)


class Relation(StudentLoss):
    """The relation module, and its episodic loss.

    Its first convolution, over two concatenated maps, is the sum of one convolution over each. It
    therefore runs once per image instead of once per pair, and its output is the image's features.
    """

    episodic = True

    def setup(self) -> None:
        self.conv1 = Conv(2 * _WIDTH, 3, use_bias=False, kernel_init=_init_difference_kernel)
        self.norm1 = BatchNorm()
        self.conv2, self.norm2 = Conv(_WIDTH, 3, use_bias=False), BatchNorm()
        self.hidden, self.output = nn.Dense(8), nn.Dense(1)

    def features(self, maps: FeatureMaps) -> Features:
        """Returns the flattened output of both halves of the first convolution on `maps`."""
        return self.conv1(maps).reshape(len(maps), -1).astype("float32")

    def compare(self, means: Features, queries: Features, train: bool = False) -> Logits:
        """Returns the [queries, n_way] relation scores of `queries` with the class `means`.

        With `train`, BatchNorm uses the batch's statistics.
        """
        side = math.isqrt(means.shape[1] // (2 * _WIDTH))
        means, queries = (x.reshape(-1, side, side, 2, _WIDTH) for x in (means, queries))
        x = jax.lax.collapse(means[..., 0, :] + queries[:, None, ..., 1, :], 0, 2)
        x = self.conv2(nn.relu(self.norm1(x, train=train)))
        x = mean_pool(nn.relu(self.norm2(x, train=train)))
        return self.output(nn.relu(self.hidden(x))).reshape(len(queries), len(means))

    def __call__(self, seen: LossContext) -> Scalar:
        """Returns the cross-entropy of the relation scores on the queries of `seen`."""
        episode = seen.episode(self.features(seen.source.maps[-1]))
        means = class_means(episode.support, episode.support_labels, seen.n_way)
        return cross_entropy(self.compare(means, episode.queries, True), episode.query_labels)


class _Extractor(struct.PyTreeNode):
    backbone: Backbone
    weights: Variables

    @property
    def image_size(self) -> int:
        return self.backbone.image_size

    def features(self, images: Images) -> Any:
        _, maps = self.backbone.features_and_maps(images)
        return Relation().apply(self.weights, maps[-1], method=Relation.features)


class RelationNet(Method):
    weights: Variables

    name = "relationnet"
    needs = "relationnet"

    @classmethod
    def create(cls, n_way: int, backbone: Backbone) -> Self:
        """Returns the method for `n_way` classes, with the relation weights of `backbone`."""
        return cls(n_way, backbone.added[cls.needs])

    def extractor(self, backbone: Backbone) -> _Extractor:
        """Returns an extractor that applies `Relation.features` to the last map of `backbone`."""
        return _Extractor(backbone, self.weights)

    def fit(self, support: Features, labels: Labels, key: Array) -> State:
        """Returns the class means of `support` and `labels`. `key` is unused."""
        return {"means": class_means(support, labels, self.n_way)}

    def score(self, state: State, queries: Features) -> Any:
        """Returns the relation scores of `queries` with the class means in `state`."""
        return Relation().apply(self.weights, state["means"], queries, method=Relation.compare)


def variant(config: ConfigDict) -> None:
    """Changes `config` into the study's variant that trains and evaluates RelationNet."""
    configure_baseline(config, "relationnet")
    config.finetune.methods = ("relationnet",)
