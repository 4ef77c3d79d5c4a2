"""One run's results as a plain-text table."""

import numpy as np

from issnet_jax.evaluation.statistics import estimate_mean
from issnet_jax.reporting.labels import (
    EMPTY_CELL,
    MEAN_LABEL,
    TRANSDUCTIVE_MARKER,
    TRANSDUCTIVE_NOTE,
)
from issnet_jax.storage.results import ResultRecord, format_method_label


def align_columns(rows: list[list[str]]) -> list[list[str]]:
    """Returns `rows` with each cell padded on the right to the width of its column."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return [list(map(str.ljust, row, widths)) for row in rows]


def format_results_table(records: list[ResultRecord]) -> str:
    """Returns the accuracies of `records`, in percent, as a table with a footnote.

    It has a row for each target, a row of means if there are several targets, and a column for
    each method, `n_way` and `n_shot`.
    """
    targets = list(dict.fromkeys(record["target"] for record in records))
    groups: dict[tuple[str, str], dict[str, ResultRecord]] = {}
    for record in sorted(records, key=lambda record: (record["n_way"], record["n_shot"])):
        method = format_method_label(record) + TRANSDUCTIVE_MARKER * record["transductive"]
        heading = method, f"{record['n_way']}-way {record['n_shot']}-shot"
        groups.setdefault(heading, {})[record["target"]] = record

    columns = [["", "target", *targets, MEAN_LABEL]]
    for heading, group in groups.items():
        cells = [
            _format_accuracy([group[target]]) if target in group else EMPTY_CELL
            for target in targets
        ]
        mean = _format_accuracy(list(group.values())) if len(group) == len(targets) else EMPTY_CELL
        columns.append([*heading, *cells, mean])
    rows = align_columns([list(row) for row in zip(*columns, strict=True)])
    lines = ["   ".join(row).rstrip() for row in rows]
    if len(targets) == 1:
        lines.pop()
    note = "Accuracy in percent, with its 95% interval."
    if any(len(record["episodes"]) < 2 for record in records):
        note += " An interval needs two episodes or more."
    if any(record["transductive"] for record in records):
        note += f" {TRANSDUCTIVE_NOTE}"
    return "\n".join([*lines, note])


def _format_accuracy(records: list[ResultRecord]) -> str:
    return estimate_mean([np.array([record["episodes"]]) for record in records]).format_interval()
