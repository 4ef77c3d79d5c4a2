"""Exceptions that the user can resolve, and helpers for their messages."""

import difflib
from collections.abc import Iterable

_MAX_LINE_LENGTH = 200


class UserError(ValueError):
    """Printed without a traceback, so its message must name the invalid file or field."""


class CorruptFileError(UserError):
    """A stored file cannot be parsed, or its content is not what issnet wrote."""


class TransientError(UserError):
    """A remote service is unavailable, so the same command may succeed later."""


def is_transient(error: BaseException | None) -> bool:
    """Returns whether `error` is a `TransientError`, or was raised from one."""
    return error is not None and (
        isinstance(error, TransientError) or is_transient(error.__cause__)
    )


def get_first_line(error: BaseException) -> str:
    """Returns the first line of the message of `error`, to embed in another message.

    It has at most 200 characters and no trailing period. An empty message gives the type's name.
    """
    lines = str(error).strip().splitlines() or [type(error).__name__]
    return lines[0][:_MAX_LINE_LENGTH].rstrip(". \t")


def round_to_multiple(value: int, factor: int) -> int:
    """Returns the positive multiple of `factor` that is nearest to `value`."""
    return max(round(value / factor), 1) * factor


def suggest_name(name: str, valid_names: Iterable[str]) -> str:
    """Returns a sentence with the closest of `valid_names` to `name`, or else with all of them."""
    valid_names = list(valid_names)
    matches = difflib.get_close_matches(name, valid_names, n=1)
    return f"Did you mean {matches[0]}?" if matches else f"Choose from {', '.join(valid_names)}."
