"""A report's results as tables of strings with footnotes, independent of the output format."""

from collections.abc import Iterator
from typing import NamedTuple

from issnet_jax.reporting.comparison import PAPER_MODEL, Report, RowSummary, TaskGroup
from issnet_jax.reporting.labels import (
    EMPTY_CELL,
    MEAN_LABEL,
    PRETRAINED_MARKER,
    TRANSDUCTIVE_MARKER,
    TRANSDUCTIVE_NOTE,
    TUNING_TARGET_MARKER,
)
from issnet_jax.reporting.rows import Row
from issnet_jax.reporting.workdirs import Workdir
from issnet_jax.storage.missing_targets import read_missing_targets
from issnet_jax.storage.workdir import STAGES

_INTERVAL_NOTE = (
    "In percent, with 95% intervals. With one seed they cover the episodes and not the training."
)


class Table(NamedTuple):
    """A table of unescaped text. Its label columns come first, and the others hold numbers."""

    title: str
    header: list[str]
    body: list[list[str]]
    notes: list[str]
    label_column_count: int

    @property
    def number_column_count(self) -> int:
        return len(self.header) - self.label_column_count


def build_result_tables(report: Report) -> Iterator[Table]:
    """Yields the tables of accuracies, claims and paired differences of `report`, in that order."""
    for group in report.task_groups:
        yield _build_estimate_table(f"Accuracy, {group}", report, group, group.accuracies)
    if report.claims:
        yield _build_claim_table(report)
    for group in report.task_groups:
        if group.differences:
            title = f"Paired differences, {group}"
            yield _build_estimate_table(title, report, group, group.differences)


def _format_model(row: Row) -> str:
    return row.model + PRETRAINED_MARKER * row.is_pretrained


def _format_method(row: Row) -> str:
    return row.method_label + TRANSDUCTIVE_MARKER * row.is_transductive


def _format_labels(summary: RowSummary) -> list[str]:
    """Returns the model, the method, and for a difference those of the baseline's that differ."""
    labels = [_format_model(summary.row), _format_method(summary.row)]
    if not summary.baseline:
        return labels
    baseline_labels = [_format_model(summary.baseline), _format_method(summary.baseline)]
    differing = [
        other for label, other in zip(labels, baseline_labels, strict=True) if other != label
    ]
    return [*labels, ", ".join(differing)]


def _build_estimate_table(
    title: str, report: Report, group: TaskGroup, summaries: list[RowSummary]
) -> Table:
    is_paired, has_mean = bool(summaries[0].baseline), len(group.tasks) > 1
    body = []
    for summary in summaries:
        estimates = [*summary.estimates, *[summary.mean] * has_mean]
        cells = [
            estimate.format_interval(signed=is_paired) if estimate else EMPTY_CELL
            for estimate in estimates
        ]
        body.append([*_format_labels(summary), *cells, *_format_counts(summary)])
    notes = [_INTERVAL_NOTE, *_list_footnotes(summaries)]
    if any(task.target in report.tuning_targets for task in group.tasks):
        notes.append(f"{TUNING_TARGET_MARKER} Settings were chosen on this target.")
    labels = ["model", "method", *["minus"] * is_paired]
    targets = [
        task.target + TUNING_TARGET_MARKER * (task.target in report.tuning_targets)
        for task in group.tasks
    ]
    header = [*labels, *targets, *[MEAN_LABEL] * has_mean, "episodes", "seeds"]
    return Table(title, header, body, notes, label_column_count=len(labels))


def _format_counts(summary: RowSummary) -> list[str]:
    """Returns the ranges of the episode count and the seed count over the tasks of `summary`."""
    if summary.row.model == PAPER_MODEL:
        return [EMPTY_CELL, EMPTY_CELL]
    estimates = [estimate for estimate in summary.estimates if estimate]
    return [
        _format_range([estimate.episode_count for estimate in estimates]),
        _format_range([estimate.seed_count for estimate in estimates]),
    ]


def _format_range(counts: list[int]) -> str:
    return " to ".join(map(str, sorted({min(counts), max(counts)})))


def _list_footnotes(summaries: list[RowSummary]) -> Iterator[str]:
    rows = [row for summary in summaries for row in (summary.row, summary.baseline) if row]
    if any(row.is_transductive for row in rows):
        yield TRANSDUCTIVE_NOTE
    if any(row.is_pretrained for row in rows):
        yield f"{PRETRAINED_MARKER} Pretrained outside these runs, perhaps on more than the source."
    if any(row.model == PAPER_MODEL for row in rows):
        yield "The paper's rows are copied from Table 1 of Xu, Zhi and Liu, and are not ours."
        yield from _describe_protocol_differences(rows)


def _describe_protocol_differences(rows: list[Row]) -> Iterator[str]:
    """Yields a note for each set of models in `rows` with the same differences from the paper."""
    models_by_note: dict[str, dict[str, None]] = {}
    for row in rows:
        for results_by_seed in row.results.values():
            for result in results_by_seed.values():
                if result.paper_differences is None:
                    note = "has results without the paper's source, target or task."
                elif result.paper_differences:
                    note = f"differs from the paper in: {'; '.join(result.paper_differences)}."
                else:
                    continue
                models_by_note.setdefault(note, {})[row.model] = None
    for note, models in models_by_note.items():
        yield f"The model {' and '.join(models)} {note}"


def _build_claim_table(report: Report) -> Table:
    body = [
        [
            statement,
            verdict,
            *_format_labels(difference),
            str(group),
            gain.format_interval(signed=True),
        ]
        for statement, group, difference, verdict in report.claims
        if (gain := difference.mean)
    ]
    notes = [
        "Paired differences of the mean over all targets.",
        "A claim whose interval spans zero is undecided.",
        _INTERVAL_NOTE,
        *_list_footnotes([claim.difference for claim in report.claims]),
    ]
    labels = ["claim", "verdict", "model", "method", "minus", "task"]
    header = [*labels, "difference"]
    return Table("The paper's claims", header, body, notes, label_column_count=len(labels))


def build_progress_table(report: Report) -> Table:
    """Returns a table of the status of each stage in each workdir of `report`."""
    body = [
        [workdir.title, *(_format_stage_status(workdir, name) for name in STAGES)]
        for workdir in report.workdirs
    ]
    missing = {name for workdir in report.workdirs for name in read_missing_targets(workdir.path)}
    notes = [f"Asked for and not found: {', '.join(sorted(missing))}."] if missing else []
    header = ["workdir", *STAGES]
    return Table("Runs", header, body, notes, label_column_count=len(header))


def _format_stage_status(workdir: Workdir, stage_name: str) -> str:
    stage = workdir.get_stage_record(stage_name)
    if stage.is_finished:
        return "done"
    if not stage.fingerprint:
        return EMPTY_CELL
    metrics = workdir.metrics.get(stage_name)
    return f"unfinished, at step {metrics[-1]['step']:,}" if metrics else "unfinished"
