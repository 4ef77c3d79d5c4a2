"""Extensions with options, as a user would write them."""

METHOD_SOURCE = '''
import dataclasses
from typing import Annotated

import jax
import jax.numpy as jnp
import pydantic

from issnet_jax import Method


class Constant(Method):
    """Predicts the class `label` for every query."""

    name = "constant"

    @dataclasses.dataclass(frozen=True)
    class Options:
        label: Annotated[int, pydantic.Field(ge=0)] = 0
        margins: tuple[float, ...] = (1.0,)

    def fit(self, support, labels, key):
        return {"margin": jnp.float32(sum(self.options.margins))}

    def score(self, state, queries):
        one_hot = jax.nn.one_hot(self.options.label, self.n_way)
        return jnp.tile(state["margin"] * one_hot, (len(queries), 1))
'''

LOSS_SOURCE = """
import dataclasses

import jax.numpy as jnp

from issnet_jax.steps.added_losses import StudentLoss


class Offset(StudentLoss):
    @dataclasses.dataclass(frozen=True)
    class Options:
        value: float = 1.0

    def __call__(self, seen):
        return jnp.float32(self.options.value)
"""
