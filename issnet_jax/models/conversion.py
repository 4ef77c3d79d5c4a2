"""Converts PyTorch tensors to the variables of a Flax module."""

import itertools
import re
from collections.abc import Callable, Mapping

import flax.linen as nn
import jax
import numpy as np
from flax import traverse_util

from issnet_jax.base.errors import UserError
from issnet_jax.models.layers import Variables
from issnet_jax.models.tensors import Tensors

# From a variable's path within its collection to the name of its tensor.
type NameMapper = Callable[[tuple[str, ...]], str]

_LEAF_NAMES = {"kernel": "weight", "scale": "weight", "mean": "running_mean", "var": "running_var"}
_AXIS_ORDERS = {2: (1, 0), 4: (2, 3, 1, 0)}  # from PyTorch's layout to Flax's, by rank


def count_layers(tensors: Tensors, pattern: str) -> int:
    """Returns the first index for which `pattern.format(index)` is not a name in `tensors`."""
    return next(index for index in itertools.count() if pattern.format(index) not in tensors)


def build_name_mapper(
    names: Mapping[str, str], format_block: Callable[[int, int], str] | None = None
) -> NameMapper:
    """Returns a mapper that translates each component of a path, and joins them with dots.

    Args:
        names: PyTorch's name for each Flax layer or parameter whose name differs. The standard
            leaves, such as `kernel` and `mean`, need no entry.
        format_block: Returns PyTorch's name for the layer "blockN_I" from N and I, or for "blockN"
            from N and 0.
    """

    def translate_component(component: str) -> str:
        if format_block and (match := re.fullmatch(r"block(\d+)_?(\d*)", component)):
            return format_block(int(match[1]), int(match[2] or 0))
        return names.get(component, _LEAF_NAMES.get(component, component))

    return lambda variable_path: ".".join(map(translate_component, variable_path))


def convert_variables(
    module: nn.Module, tensors: Tensors, map_name: NameMapper, body_prefixes: tuple[str, ...] = ()
) -> Variables:
    """Returns every variable of `module` from its tensor, in float32 and Flax's layout.

    Args:
        module: Takes a batch of RGB images.
        tensors: The content of a file of weights.
        map_name: Returns the name of each variable's tensor.
        body_prefixes: Every tensor whose name starts with one of these must be used. A deeper or
            modified network may have all the tensors of `module`, and would give wrong features.

    Raises:
        UserError: A tensor is missing, unused, not finite, or has the wrong shape.
    """
    images = jax.ShapeDtypeStruct((1, 64, 64, 3), np.float32)
    template = jax.eval_shape(module.init, jax.random.key(0), images)
    class_name, used_names = type(module).__name__, set()

    def convert_tensor(path: tuple, expected: jax.ShapeDtypeStruct) -> np.ndarray:
        name = map_name(path[1:])
        if name not in tensors:
            raise UserError(f"the {class_name} tensor {name} is missing.")
        used_names.add(name)
        tensor = tensors[name]
        axis_order = _AXIS_ORDERS.get(tensor.ndim, range(tensor.ndim))
        if tensor.transpose(axis_order).shape != expected.shape:
            raise UserError(f"{name} has the shape {tensor.shape}, invalid for a {class_name}.")
        if not np.isfinite(tensor).all():
            raise UserError(f"{name} has values that are not finite.")
        return np.ascontiguousarray(tensor.transpose(axis_order), np.float32)

    variables = dict(traverse_util.path_aware_map(convert_tensor, template))
    for name in tensors:
        is_unused = name not in used_names and not name.endswith("num_batches_tracked")
        if is_unused and name.startswith(body_prefixes):
            raise UserError(f"a standard {class_name} has no tensor {name}.")
    return variables
