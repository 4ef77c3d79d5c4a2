"""Finds the rows of a corrected predictions.csv that nobody has checked."""

import collections
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from issnet_jax.base.errors import UserError

_CONFIRMATIONS = {
    **dict.fromkeys(("x", "y", "yes", "true", "1", "ok", "✓", "✔"), True),
    **dict.fromkeys(("", "n", "no", "false", "0"), False),
}


class Review(NamedTuple):
    """A row's cells in the columns of these names. A missing column gives empty cells."""

    confirmed: str
    predicted_label: str
    second_label: str
    unlike_any_class: str


def find_unchecked_lines(path: Path, rows: Mapping[int, tuple[str, Review]]) -> set[int]:
    """Returns the line numbers whose label is a prediction that was neither changed nor confirmed.

    `rows` maps each line number of the table at `path` to its label and review columns. A table
    without the columns of a predictions.csv is checked throughout.
    """
    labels_by_prediction = collections.defaultdict[str, list[str]](list)
    for label, review in rows.values():
        labels_by_prediction[review.predicted_label].append(label)
    # Replacing all of a class's labels by one new name does not confirm any image.
    renamed_classes = {
        prediction
        for prediction, labels in labels_by_prediction.items()
        if len(labels) > 1 and len(set(labels)) == 1 and labels[0] not in labels_by_prediction
    }

    def is_checked(line_number: int, label: str, review: Review) -> bool:
        if not (review.predicted_label or review.second_label or review.unlike_any_class):
            return True  # the row was not predicted
        is_confirmed = _CONFIRMATIONS.get(review.confirmed.casefold())
        if is_confirmed is None:
            raise UserError(
                f"{path}, line {line_number}: confirmed is {review.confirmed!r}. Write x or yes if "
                "the label is correct, or leave it empty."
            )
        if not review.predicted_label:
            return is_confirmed or label == review.second_label
        is_changed = label.casefold() != review.predicted_label.casefold()
        return is_confirmed or (is_changed and review.predicted_label not in renamed_classes)

    return {line_number for line_number, row in rows.items() if not is_checked(line_number, *row)}
