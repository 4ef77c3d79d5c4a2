"""Losses that extensions add to the student's objective, and their variables."""

import dataclasses
from collections.abc import Mapping
from typing import Any, ClassVar, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from flax import struct
from jax import Array

from issnet_jax.base.hashing import derive_seed
from issnet_jax.losses import Metrics, StudentOutputs
from issnet_jax.models.backbone import ADDED_KEY
from issnet_jax.models.layers import Variables, init_variables
from issnet_jax.shapes import Labels, Scalar


class EpisodeBatch(NamedTuple):
    """The support and the queries of one episode, with labels below `n_way`."""

    support: Array
    support_labels: Labels
    queries: Array
    query_labels: Labels


class LossContext(struct.PyTreeNode):
    """The student's outputs on one batch.

    Attributes:
        source: The outputs on the source images.
        stylized: The outputs on the stylized images, or None if the batch has none.
        key: A random key, which is new at every step.
        n_way: The classes of an episodic batch.
        n_shot: The support images of each of its classes.
    """

    source: StudentOutputs
    stylized: StudentOutputs | None
    key: Array
    n_way: int = struct.field(pytree_node=False)
    n_shot: int = struct.field(pytree_node=False)

    def episode(self, rows: Array) -> EpisodeBatch:
        """Splits `rows`, an array with a row for each source image, into support and queries.

        The batch is an episode only for an episodic loss.
        """
        labels, support_count = jnp.arange(len(rows)) % self.n_way, self.n_way * self.n_shot
        return EpisodeBatch(
            rows[:support_count],
            labels[:support_count],
            rows[support_count:],
            labels[support_count:],
        )


class StudentLoss(nn.Module):
    """A term of the student's loss. Any weights of its own train with the student's.

    Attributes:
        options: An instance of `Options`.
        Options: A frozen dataclass of its options, each with a type and a default.
        episodic: Whether each batch must be one episode.
    """

    options: Any = None

    Options: ClassVar[type | None] = None
    episodic: ClassVar[bool] = False

    def __call__(self, seen: LossContext) -> Scalar:
        """Returns the scalar loss for `seen`, the student's outputs on one batch."""
        raise NotImplementedError


@dataclasses.dataclass(frozen=True)
class AddedLosses:
    """The extensions' `losses` by name, and the `n_way` and `n_shot` of an episodic batch.

    Their variables are stored in the student's collections, under `ADDED_KEY` and then the name.
    """

    losses: Mapping[str, StudentLoss]
    n_way: int
    n_shot: int

    @property
    def episodic(self) -> bool:
        """Whether any loss requires each batch to be one episode."""
        return any(loss.episodic for loss in self.losses.values())

    def add_initial_variables(
        self, variables: Variables, templates: list[StudentOutputs], seed: int
    ) -> Variables:
        """Returns the student's `variables` with those of the losses, initialized from `seed`.

        `templates` give only the shapes of the student's outputs.
        """
        variables = {collection: dict(layers) for collection, layers in variables.items()}
        zeros = jax.tree.map(jnp.zeros_like, templates)
        for name, loss in self.losses.items():
            context = self._build_context(zeros, jax.random.key(0))
            initial_variables = init_variables(loss, derive_seed(seed, name), context)
            for collection, loss_variables in initial_variables.items():
                variables[collection].setdefault(ADDED_KEY, {})[name] = loss_variables
        return variables

    def __call__(
        self, variables: Variables, outputs: list[StudentOutputs], key: Array
    ) -> tuple[Metrics, dict[str, Any]]:
        """Returns each loss by name, and the student's `batch_stats` with the losses' updated.

        Args:
            variables: The student's variables, including those of the losses.
            outputs: Its outputs on the source images, and then on any stylized images.
            key: The step's random key.
        """
        metrics, batch_stats = {}, dict(variables["batch_stats"])
        for name, loss in self.losses.items():
            loss_variables = {
                c: x[ADDED_KEY][name] for c, x in variables.items() if name in x.get(ADDED_KEY, {})
            }
            metrics[name], updated = loss.apply(
                loss_variables, self._build_context(outputs, key), mutable=["batch_stats"]
            )
            if updated:
                batch_stats[ADDED_KEY] = {**batch_stats[ADDED_KEY], name: updated["batch_stats"]}
        return metrics, batch_stats

    def _build_context(self, outputs: list[StudentOutputs], key: Array) -> LossContext:
        return LossContext(
            outputs[0], outputs[1] if len(outputs) > 1 else None, key, self.n_way, self.n_shot
        )


NO_ADDED_LOSSES = AddedLosses({}, 0, 0)
