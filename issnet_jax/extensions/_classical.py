"""Code that Table 1's classical baselines share."""

from ml_collections import ConfigDict

from issnet_jax.adaptation.method import Method
from issnet_jax.losses import cross_entropy
from issnet_jax.shapes import Scalar
from issnet_jax.steps.added_losses import LossContext


def compute_query_loss(method_class: type[Method], context: LossContext) -> Scalar:
    """Returns the cross-entropy of `method_class` on the queries of the batch in `context`."""
    episode = context.episode(context.source.features)
    logits = method_class(context.n_way).solve(episode, context.key)
    return cross_entropy(logits, episode.query_labels)


def configure_baseline(config: ConfigDict, objective: str) -> None:
    """Changes `config` to train the student on `objective` with Adam, as in the benchmark.

    It keeps ISSNet's numbers of steps and images, but takes all the images from the source.
    """
    student = config.student
    if student.stylized:
        student.batch_size += student.batch_size // student.stylized_every
        student.epochs += student.epochs / student.stylized_every
    student.update(objective=objective, stylized=False, stylized_every=1)
    student.update(optimizer="adam", learning_rate=1e-3, weight_decay=0.0)
