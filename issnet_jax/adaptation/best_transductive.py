"""`best`, refined jointly over all the queries. Transductive.

The images are smoothed over their neighbor graph (Rodriguez et al., 2020). Each iteration then
predicts each query by a regression on the support and on the other queries' current predictions,
and shifts the predictions partially toward classes of equal size.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from issnet_jax.adaptation.best import Best
from issnet_jax.adaptation.method import State, TransductionInputs
from issnet_jax.ops import solve
from issnet_jax.shapes import Features, Logits

_LOCALITY, _DIFFUSION_WEIGHT = 20.0, 0.5  # of the graph's edges, and of the smoothing along them
_ITERATION_COUNT, _INDUCTIVE_WEIGHT = 8, 0.25
_BALANCE, _BALANCE_STEPS = 0.35, 6  # 1 would force equal classes. At one shot it doubles


class Refinement(NamedTuple):
    """The constants of `refine_logits` that depend on the descriptor."""

    ridge: float = 1.5
    example_weight: float = 3.0  # in the regression, where a query has weight 1
    inverse_temperature: float = 3.0


_DEFAULT_REFINEMENT, _WINDOWS_REFINEMENT = Refinement(), Refinement(1.0, 10.0, 2.0)


class BestTransductive(Best):
    """`Best`, whose scores are refined by `refine_logits`."""

    name = "best-transductive"
    inductive_name = Best.name

    @property
    def transductive(self) -> bool:
        return True

    def score(self, state: State, queries: Features) -> Logits:
        """Returns the [queries, n_way] logits of `queries`, refined jointly from `state`."""
        inputs = self.prepare_transduction(state, queries)
        refinement = _WINDOWS_REFINEMENT if self.layout else _DEFAULT_REFINEMENT
        return refine_logits(inputs, super().score(state, queries), refinement=refinement)


@jax.default_matmul_precision("highest")
def refine_logits(
    inputs: TransductionInputs,
    scores: Logits,
    balance: float | None = None,
    refinement: Refinement = _DEFAULT_REFINEMENT,
) -> Logits:
    """Returns logits of the queries that are inferred jointly.

    Args:
        inputs: The examples, and all the queries.
        scores: The queries' inductive scores.
        balance: The strength of the shift toward equal classes, from 0 to 1. The default suits
            about equal classes.
        refinement: The other constants.
    """
    support_count, n_way = len(inputs.support), scores.shape[1]
    one_hot_labels, inductive = jax.nn.one_hot(inputs.labels, n_way), _standardize_scores(scores)
    x = jnp.concatenate([inputs.support, inputs.queries])
    x -= x.mean(0)
    weights = jnp.where(jnp.arange(len(x)) < support_count, refinement.example_weight, 1)
    gram = _smooth_cosines(_compute_centered_cosines(x @ x.T))
    predictor = _build_leave_one_out_predictor(gram, refinement.ridge / weights)[support_count:]
    # The fewer the examples, the more likely it is that they cause imbalanced predictions.
    strength = _BALANCE * (1 + n_way / support_count) if balance is None else balance

    def update_logits(_: int, logits: Logits) -> Logits:
        targets = jnp.concatenate([one_hot_labels, jax.nn.softmax(logits)])
        fitted = _standardize_scores(predictor @ (targets - targets.mean(0)) + targets.mean(0))
        blended = fitted + _INDUCTIVE_WEIGHT * (inductive - fitted)
        return _balance_logits(refinement.inverse_temperature * blended, strength)

    initial_logits = _balance_logits(refinement.inverse_temperature * inductive, strength)
    return lax.fori_loop(0, _ITERATION_COUNT, update_logits, initial_logits)


def _standardize_scores(scores: Logits) -> Logits:
    scores -= scores.mean(1, keepdims=True)
    return scores / (scores.std() + 1e-12)


def _compute_centered_cosines(gram: Array) -> Array:
    """Returns the cosine similarities of the points of `gram`, after subtracting their mean."""
    gram = gram - gram.mean(0) - gram.mean(1, keepdims=True) + gram.mean()
    scale = lax.rsqrt(jnp.maximum(jnp.diag(gram), 1e-8))
    return jnp.clip(scale[:, None] * gram * scale, -1, 1)


def _smooth_cosines(cosines: Array) -> Array:
    """Returns `cosines` after diffusing the points over their neighbor graph."""
    identity = jnp.eye(len(cosines))
    edges = jnp.exp(_LOCALITY * (cosines - 1)) * (1 - identity)
    scale = lax.rsqrt(edges.sum(1))
    diffusion = solve(
        identity - _DIFFUSION_WEIGHT * scale[:, None] * edges * scale,
        identity,
        positive_definite=True,
    )
    return _compute_centered_cosines(diffusion @ cosines @ diffusion)


def _build_leave_one_out_predictor(gram: Array, penalties: Array) -> Array:
    """Returns the matrix that maps all points' targets to their leave-one-out predictions.

    A query therefore cannot reinforce its own prediction.
    """
    identity = jnp.eye(len(gram))
    inverse = solve(gram + identity * penalties, identity, positive_definite=True)
    return identity - inverse / jnp.diag(inverse)[:, None]


def _balance_logits(logits: Logits, strength: float) -> Logits:
    """Returns `logits` after Sinkhorn steps toward equal classes, with a soft constraint.

    Each class has a pseudocount of one, so that a small batch, which may be of a single class,
    hardly changes.
    """
    offsets = jnp.zeros(logits.shape[1])
    for _ in range(_BALANCE_STEPS):
        counts = jax.nn.softmax(logits + offsets).sum(0) + 1
        offsets = strength * (offsets - jnp.log(counts / counts.mean()))
    return logits + offsets
