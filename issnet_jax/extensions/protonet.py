"""ProtoNet (Snell et al., 2017): the nearest class mean, trained on episodes. Inductive."""

import jax
import jax.numpy as jnp
from jax import Array
from ml_collections import ConfigDict

from issnet_jax.adaptation.method import Method, State
from issnet_jax.adaptation.prototypes import class_means
from issnet_jax.extensions._classical import compute_query_loss, configure_baseline
from issnet_jax.shapes import Features, Labels, Logits, Scalar
from issnet_jax.steps.added_losses import LossContext, StudentLoss

VERSION = 1


class ProtoNet(Method):
    name = "protonet"

    def fit(self, support: Features, labels: Labels, key: Array) -> State:
        """Returns the class means of `support` and `labels`. `key` is unused."""
        return {"means": class_means(support, labels, self.n_way)}

    @jax.default_matmul_precision("highest")
    def score(self, state: State, queries: Features) -> Logits:
        """Returns the negative squared distances of `queries` from the means in `state`.

        They omit a term that is the same for every class.
        """
        return 2 * queries @ state["means"].T - jnp.square(state["means"]).sum(1)


class Loss(StudentLoss):
    episodic = True

    def __call__(self, seen: LossContext) -> Scalar:
        """Returns the cross-entropy of `ProtoNet` on the queries of `seen`."""
        return compute_query_loss(ProtoNet, seen)


def variant(config: ConfigDict) -> None:
    """Changes `config` into the study's variant that trains and evaluates ProtoNet."""
    configure_baseline(config, "protonet")
    config.finetune.methods = ("protonet",)
