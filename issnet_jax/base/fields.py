"""Typed fields of dataclasses: their declaration, and the validation of users' values."""

import dataclasses
import difflib
import functools
import os
import typing
from collections.abc import Mapping
from typing import Annotated, Any

import numpy as np
import pydantic

from issnet_jax.base.errors import UserError, suggest_name

type PositiveInt = Annotated[int, pydantic.Field(ge=1)]
type NonNegativeInt = Annotated[int, pydantic.Field(ge=0)]
type PositiveFloat = Annotated[float, pydantic.Field(gt=0)]
type NonNegativeFloat = Annotated[float, pydantic.Field(ge=0)]
type Momentum = Annotated[float, pydantic.Field(ge=0, lt=1)]
type Fraction = Annotated[float, pydantic.Field(gt=0, lt=1)]
type NonEmpty[Item] = Annotated[tuple[Item, ...], pydantic.Field(min_length=1)]

_COMPARISONS = {"ge": ">=", "gt": ">", "le": "<=", "lt": "<"}


def declare_field[Value](default: Value, description: str, *, fingerprinted: bool = True) -> Value:
    """Returns a dataclass field, whose annotation gives its type and range.

    Args:
        default: Its value, also in stored files that lack it.
        description: Its row in docs/configs.md.
        fingerprinted: Whether a finished stage must have been run with the same value.
    """
    metadata = {"description": description, "fingerprinted": fingerprinted}
    return dataclasses.field(default=default, metadata=metadata)


@dataclasses.dataclass(frozen=True)
class FieldSpec:
    """The field `key` of the dataclass `owner`, which error messages call `name`."""

    owner: type
    key: str
    name: str
    default: Any
    description: str
    is_fingerprinted: bool

    def validate_value(self, value: Any, *, strict: bool = True) -> Any:
        """Returns `value` in the field's type. Unless `strict`, strings are parsed.

        Raises:
            UserError: `value` has another type, or is out of range.
        """
        try:
            adapter = _get_adapter(_get_annotations(self.owner)[self.key])
            return adapter.validate_python(value, strict=strict)
        except pydantic.ValidationError as error:
            violation = error.errors()[0]
            invalid = violation["input"]
            text = invalid if isinstance(invalid, str) and invalid and not strict else repr(invalid)
            raise UserError(
                f"Invalid {self.name}={text}: {_describe_violation(violation)}"
            ) from None

    def convert_value(self, value: Any) -> Any:
        """Returns `value`, from a flag or from Python, in the field's type, after validating it.

        A tuple field also takes a list, one item, or a string of comma-separated items.
        """
        if not isinstance(self.default, tuple):
            return self.validate_value(_convert_scalar(value), strict=not isinstance(value, str))
        if isinstance(value, str):
            text = value[1:-1] if value[:1] + value[-1:] in ("()", "[]") else value
            items = (item.strip().strip("'\"") for item in text.split(","))
            return self.validate_value(tuple(filter(None, items)), strict=False)
        values = value if isinstance(value, list | tuple | range | np.ndarray) else [value]
        return self.validate_value(tuple(map(_convert_scalar, values)))


def list_fields(owner: type, prefix: str = "") -> dict[str, FieldSpec]:
    """Returns the fields of the dataclass `owner` by their names, which start with `prefix`.

    The fields of a nested dataclass are included, with dotted names.
    """
    specs, defaults = dict[str, FieldSpec](), owner()
    for field in dataclasses.fields(owner):
        name, default = prefix + field.name, getattr(defaults, field.name)
        if dataclasses.is_dataclass(default):
            specs |= list_fields(type(default), f"{name}.")
        else:
            description = field.metadata.get("description", "")
            is_fingerprinted = field.metadata.get("fingerprinted", True)
            specs[name] = FieldSpec(owner, field.name, name, default, description, is_fingerprinted)
    return specs


def build_options(owner: type | None, values: Mapping[str, Any], description: str) -> Any:
    """Returns an instance of the flat dataclass `owner`, or None if that is None.

    Args:
        owner: The class of the options.
        values: The fields that differ from their defaults. They are validated.
        description: What has these options, for error messages.
    """
    specs = list_fields(owner) if owner else {}
    for key in values.keys() - specs.keys():
        hint = suggest_name(key, specs) if specs else "It has none."
        raise UserError(f"{description} has no option {key}. {hint}")
    return owner and owner(**{key: specs[key].convert_value(x) for key, x in values.items()})


@functools.cache
def _get_annotations(owner: type) -> dict[str, Any]:
    return typing.get_type_hints(owner, include_extras=True)


@functools.cache
def _get_adapter(annotation: Any) -> pydantic.TypeAdapter:
    return pydantic.TypeAdapter(annotation, config=pydantic.ConfigDict(allow_inf_nan=False))


def _convert_scalar(value: Any) -> Any:
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    return value.item() if isinstance(value, np.generic) else value


def _describe_violation(violation: Any) -> str:
    """Returns the expectation that a Pydantic error reports, as the end of a sentence."""
    context = violation.get("ctx", {})
    if violation["type"] == "value_error":
        return str(context["error"])
    if violation["type"] == "too_short":
        return f"expected at least {context['min_length']} value."
    for key in context.keys() & _COMPARISONS.keys():
        return f"expected a value {_COMPARISONS[key]} {context[key]:g}."
    message = violation["msg"].replace("Input should be", "expected").partition(", unable")[0]
    choices = context.get("expected", "").split("'")[1::2]
    nearest = difflib.get_close_matches(str(violation["input"]), choices, n=1)
    return f"{message}." + "".join(f" Did you mean {choice}?" for choice in nearest)
