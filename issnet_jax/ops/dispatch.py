"""Selects an operation's implementation by the platform that the program is lowered for.

`lax.platform_dependent` would trace every implementation, and the CPU's take seconds to trace.
This primitive traces only the selected one, and can also select by the axes of `vmap`.
"""

import dataclasses
import functools
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import jax
from jax import Array, lax
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from issnet_jax import tuning

type Implementation = Callable[..., Any]


@dataclasses.dataclass(frozen=True)
class Operation:
    """A function of arrays that returns an array or a tuple of arrays.

    Attributes:
        default: The implementation for any platform without its own. It also defines the output
            shapes, and the derivative of `__call__`.
        cpu: The implementation for CPUs.
        cuda: The implementation for NVIDIA GPUs.
        stacked: Replaces `default` when `vmap` maps over the second argument, the weights.
    """

    default: Implementation
    cpu: Implementation | None = None
    cuda: Implementation | None = None
    stacked: Implementation | None = None

    def __call__(self, *arrays: Array, **options: Hashable) -> Any:
        """Applies the operation to `arrays`. `options` are its static keyword arguments."""
        precision = jax.config.values["jax_default_matmul_precision"]
        outputs = _dispatch_p.bind(*arrays, call=_Call(self, tuple(options.items()), precision))
        return outputs[0] if len(outputs) == 1 else tuple(outputs)

    def apply_with_vjp(self, *arrays: Array, **options: Hashable) -> Any:
        """Applies the operation, and takes the gradient of the selected implementation too.

        `options` are the static keyword arguments. The backward pass repeats the forward pass, so
        this suits operations that are linear in each of `arrays`: XLA removes the repetition, and
        any gradient that is unused.
        """
        apply_operation = functools.partial(self, **options)
        function = jax.custom_vjp(lambda *arrays: apply_operation(*arrays))
        function.defvjp(
            lambda *arrays: (function(*arrays), arrays),
            lambda arrays, grad: tuple(jax.tree.leaves(self._vjp(*arrays, grad, **options))),
        )
        return function(*arrays)

    @functools.cached_property
    def _vjp(self) -> "Operation":
        """The operation that maps the inputs, followed by a cotangent, to their gradients."""

        def apply_vjp(implementation: Implementation, *arrays: Array, **options: Hashable) -> Any:
            *inputs, cotangent = arrays
            _, pull_back = jax.vjp(functools.partial(implementation, **options), *inputs)
            return pull_back(cotangent)

        implementations = self.default, self.cpu, self.cuda, self.stacked
        vjps: Any = [f and functools.partial(apply_vjp, f) for f in implementations]
        return Operation(*vjps)


@dataclasses.dataclass(frozen=True)
class _Call:
    """An operation with the context of one call. Equal calls share their lowering."""

    operation: Operation
    options: tuple[tuple[str, Hashable], ...]
    matmul_precision: str | None
    vmap_axes: tuple[tuple[int | None, ...], ...] = ()  # `in_axes` of each vmap, innermost first

    def select_implementation(self, platform: str | None = None) -> Implementation:
        """Returns the implementation for `platform`, as a function from arrays to a list."""
        operation = self.operation
        is_stacked = operation.stacked and any(axes[1] is not None for axes in self.vmap_axes)
        platform_specific = {"cpu": operation.cpu, "cuda": operation.cuda}.get(platform or "")
        selected = (
            platform_specific or (operation.stacked if is_stacked else None) or operation.default
        )

        def apply_selected(*arrays: Array) -> list[Array]:
            with jax.default_matmul_precision(self.matmul_precision):
                return jax.tree.leaves(selected(*arrays, **dict(self.options)))

        return functools.reduce(jax.vmap, self.vmap_axes, apply_selected)


@functools.partial(jax.jit, static_argnames="call")
def _execute_call(*arrays: Array, call: _Call) -> list[Array]:
    return _dispatch_p.bind(*arrays, call=call)


@functools.lru_cache(maxsize=4096)
def _infer_shapes(*avals: Any, call: _Call) -> list[Any]:
    return jax.make_jaxpr(call.select_implementation())(*avals).out_avals


def _batch_call(
    arrays: Sequence[Array], axes: Sequence[int | None], *, call: _Call
) -> tuple[Any, Any]:
    call = dataclasses.replace(call, vmap_axes=(*call.vmap_axes, tuple(axes)))
    outputs = _dispatch_p.bind(*arrays, call=call)
    return outputs, [0] * len(outputs)


def _differentiate_call(arrays: Sequence[Array], tangents: Sequence[Any], *, call: _Call) -> Any:
    dense_tangents = list(map(ad.instantiate_zeros, tangents))
    return jax.jvp(call.select_implementation(), list(arrays), dense_tangents)


def _lower_call(context: Any, *values: Any, call: _Call, platform: str | None) -> Any:
    if platform == "cpu" and tuning.is_accelerator_path_forced():
        platform = None
    return mlir.lower_fun(call.select_implementation(platform))(context, *values)


_dispatch_p = Primitive("platform_dispatch")
_dispatch_p.multiple_results = True
_dispatch_p.def_impl(_execute_call)
_dispatch_p.def_abstract_eval(_infer_shapes)
batching.primitive_batchers[_dispatch_p] = _batch_call
ad.primitive_jvps[_dispatch_p] = _differentiate_call
for _platform in (None, "cpu", "cuda"):
    mlir.register_lowering(
        _dispatch_p, functools.partial(_lower_call, platform=_platform), _platform
    )


_barrier = Operation(lambda x: x, cpu=lax.optimization_barrier)


def insert_cpu_barrier(x: Array) -> Array:
    """Returns `x`. On a CPU, XLA may fuse neither `x` nor its gradient across this point."""
    return _barrier.apply_with_vjp(x)
