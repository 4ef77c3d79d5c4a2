"""MatchingNet (Vinyals et al., 2016): attention over the support, trained on episodes. Inductive.

This is its simple form, without the LSTMs of "full context embeddings".
"""

import jax
import jax.numpy as jnp
from jax import Array
from ml_collections import ConfigDict

from issnet_jax.adaptation.method import Method, State
from issnet_jax.adaptation.prototypes import unit_length
from issnet_jax.extensions._classical import compute_query_loss, configure_baseline
from issnet_jax.shapes import Features, Labels, Logits, Scalar
from issnet_jax.steps.added_losses import LossContext, StudentLoss

VERSION = 1
_INVERSE_TEMPERATURE = 20.0  # the range of cosines is too narrow for a softmax


class MatchingNet(Method):
    name = "matchingnet"

    def fit(self, support: Features, labels: Labels, key: Array) -> State:
        """Returns the unit-length `support` and its one-hot `labels`. `key` is unused."""
        return {"support": unit_length(support), "members": jax.nn.one_hot(labels, self.n_way)}

    @jax.default_matmul_precision("highest")
    def score(self, state: State, queries: Features) -> Logits:
        """Returns the log of the attention of `queries` to each class's support in `state`."""
        attention = jax.nn.softmax(_INVERSE_TEMPERATURE * unit_length(queries) @ state["support"].T)
        return jnp.log(attention @ state["members"])


class Loss(StudentLoss):
    episodic = True

    def __call__(self, seen: LossContext) -> Scalar:
        """Returns the cross-entropy of `MatchingNet` on the queries of `seen`."""
        return compute_query_loss(MatchingNet, seen)


def variant(config: ConfigDict) -> None:
    """Changes `config` into the study's variant that trains and evaluates MatchingNet."""
    configure_baseline(config, "matchingnet")
    config.finetune.methods = ("matchingnet",)
