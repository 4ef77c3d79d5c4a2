"""The nearest class mean of unit-length features (Snell et al., 2017). Inductive."""

import jax
import jax.numpy as jnp
from jax import Array

from issnet_jax.adaptation.method import Method, State
from issnet_jax.shapes import Features, Labels, Logits


def _compute_lengths(features: Features) -> Array:
    return jnp.maximum(jnp.linalg.norm(features, axis=-1, keepdims=True), 1e-12)


def unit_length(features: Features) -> Array:
    """Returns `features` divided by their L2 norms along the last axis. Zero stays zero."""
    return features / _compute_lengths(features)


@jax.default_matmul_precision("highest")
def project_features(features: Features, center: Array, kernel: Array) -> Logits:
    """Returns `(unit_length(features) - center) @ kernel`, without copying `features`.

    The shapes are [n, d], [d] for `center` and [d, n_way] for `kernel`.
    """
    return features @ kernel / _compute_lengths(features) - center @ kernel


def class_means(features: Features, labels: Labels, n_way: int) -> Array:
    """Returns the [`n_way`, d] mean of the [n, d] `features` of each class of `labels`."""
    one_hot_labels = jax.nn.one_hot(labels, n_way).T
    sums = jnp.matmul(one_hot_labels, features, precision="highest")
    return sums / one_hot_labels.sum(1, keepdims=True)


def compute_count_bias(features: Features, labels: Labels, means: Array) -> Array:
    """Returns, for each class, the bias of the negative squared distance from its row of `means`.

    The mean of n `features` is farther from every query than the true mean, on average by the
    within-class variance over n. That variance is pooled, so a class of one example gets it too.
    The result is exactly zero if the classes of `labels` are equal in size.
    """
    counts = jnp.bincount(labels, length=len(means))
    variance = jnp.square(features - means[labels]).sum() / max(len(labels) - len(means), 1)
    return variance * (counts.max() - counts) / (counts * counts.max())


class Prototypes(Method):
    """Scores a query by its distance from each class's mean."""

    name = "prototypes"

    def fit(self, support: Features, labels: Labels, key: Array) -> State:
        """Returns the class means and biases of `support` and `labels`. `key` is unused."""
        features = unit_length(support)
        means = class_means(features, labels, self.n_way)
        return {"means": means, "bias": compute_count_bias(features, labels, means)}

    def score(self, state: State, queries: Features) -> Logits:
        """Returns the negative squared distances of `queries` from the means in `state`.

        They omit a term that is the same for every class.
        """
        center = state["means"].mean(0)
        offsets = state["means"] - center
        bias = state.get("bias", 0) - jnp.square(offsets).sum(1)  # older saved states have none
        return 2 * project_features(queries, center, offsets.T) + bias
