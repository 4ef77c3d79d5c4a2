"""Ridge regression from unit-length features to classes (Bertinetto et al., 2019). Inductive."""

from typing import Any

import jax
import jax.numpy as jnp
from flax import struct
from jax import Array

from issnet_jax.adaptation.balancing import (
    compute_balanced_weights,
    compute_held_out_scores,
    compute_score_correction,
)
from issnet_jax.adaptation.method import Method, State
from issnet_jax.adaptation.prototypes import project_features, unit_length
from issnet_jax.ops import solve
from issnet_jax.shapes import Features, Labels, Logits


class Linear(Method):
    """Weights each class equally, regardless of its number of examples.

    `ridge` is relative to the support's variance, so that one value suits every backbone.
    """

    ridge: float = struct.field(pytree_node=False, default=0.25)

    name = "linear"

    def settings(self) -> dict[str, Any]:
        return {"ridge": self.ridge}

    @jax.default_matmul_precision("highest")
    def fit(self, support: Features, labels: Labels, key: Array) -> State:
        """Returns the ridge regression from `support` to `labels`. `key` is unused."""
        one_hot_labels, x = jax.nn.one_hot(labels, self.n_way), unit_length(support)
        weights = compute_balanced_weights(one_hot_labels)
        center, roots = weights @ x, jnp.sqrt(len(x) * weights)[:, None]
        x, y = roots * (x - center), roots * (one_hot_labels - 1 / self.n_way)
        penalty = self.ridge * jnp.square(x).sum(1).mean() + 1e-8
        # The two forms are equal, and this takes the one with the smaller system.
        solve_ridge = _solve_dual if len(x) < x.shape[1] else _solve_primal
        kernel, residuals, leverage_complements = solve_ridge(x, y, weights, penalty)
        held_out_scores = compute_held_out_scores(
            one_hot_labels, residuals / roots, leverage_complements
        )
        gain, bias = compute_score_correction(one_hot_labels, held_out_scores)
        return {"centre": center, "kernel": kernel * gain, "bias": bias}

    def score(self, state: State, queries: Features) -> Logits:
        """Returns the [queries, n_way] outputs of the regression in `state` for `queries`."""
        bias = state.get("bias", 0)  # older saved states have none
        return project_features(queries, state["centre"], state["kernel"]) + bias


def _solve_dual(x: Array, y: Array, weights: Array, penalty: Array) -> tuple[Array, Array, Array]:
    """Returns the kernel, the residuals and 1 minus the leverages of the ridge from `x` to `y`.

    The rows of both are centered by `weights` and scaled by their roots.
    """
    eye, gram = jnp.eye(len(x)), x @ x.T
    # The centering is an intercept, which is added with almost no penalty: subtracting its
    # leverage afterward would cancel most digits.
    intercept = jnp.trace(gram) * jnp.outer(jnp.sqrt(weights), jnp.sqrt(weights))
    inverse = solve(gram + intercept + penalty * eye, eye, positive_definite=True)
    coefficients = inverse @ y
    leverage_complements = penalty * (jnp.diag(inverse) - weights / (jnp.trace(gram) + penalty))
    return (coefficients.T @ x).T, penalty * coefficients, leverage_complements


def _solve_primal(x: Array, y: Array, weights: Array, penalty: Array) -> tuple[Array, Array, Array]:
    """Returns what `_solve_dual` does, from a system as large as the width of `x`."""
    solved = solve(x.T @ x + penalty * jnp.eye(x.shape[1]), x.T, positive_definite=True)
    kernel = solved @ y
    return kernel, y - x @ kernel, 1 - weights - (x * solved.T).sum(1)
