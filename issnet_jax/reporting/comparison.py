"""A report's numerical content: accuracies, paired differences, and the paper's claims."""

import dataclasses
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from issnet_jax.base.errors import UserError, suggest_name
from issnet_jax.data.episodes import Task
from issnet_jax.evaluation.statistics import Estimate
from issnet_jax.reporting.claims import VARIANTS, judge_gain, list_claims
from issnet_jax.reporting.labels import MEAN_LABEL
from issnet_jax.reporting.paper import get_paper_accuracies
from issnet_jax.reporting.rows import Row, build_rows, estimate_accuracy, estimate_difference
from issnet_jax.reporting.workdirs import Workdir

PAPER_MODEL = "the paper's"  # the model of the rows that are copied from the paper
# This project tuned `small`, `best` and the methods on these targets.
DEFAULT_TUNING_TARGETS = ("colorectal", "fish")


class RowSummary(NamedTuple):
    """A row's accuracies on the tasks of one group, or its paired differences from a baseline."""

    row: Row
    estimates: list[Estimate | None]  # one for each task
    mean: Estimate | None  # over the tasks; None unless the row has all of them
    baseline: Row | None = None  # None for accuracies


class TaskGroup(NamedTuple):
    """The results of all tasks with the same `n_way` and `n_shot`."""

    tasks: list[Task]
    accuracies: list[RowSummary]
    differences: list[RowSummary]

    @property
    def column_names(self) -> list[str]:
        """The target of each task, and then the label of their mean."""
        return [*(task.target for task in self.tasks), MEAN_LABEL]

    @property
    def has_paper_rows(self) -> bool:
        """Whether `accuracies` includes rows that are copied from the paper."""
        return any(summary.row.model == PAPER_MODEL for summary in self.accuracies)

    def __str__(self) -> str:
        return f"{self.tasks[0].n_way}-way {self.tasks[0].n_shot}-shot"


class Claim(NamedTuple):
    """One of the paper's claims, tested on one task group."""

    statement: str
    task_group: TaskGroup
    difference: RowSummary
    verdict: str


@dataclasses.dataclass(frozen=True)
class Report:
    """The content of a report, independent of its output format."""

    workdirs: Sequence[Workdir]
    rows: list[Row]
    task_groups: list[TaskGroup]
    claims: list[Claim]
    tuning_targets: Sequence[str]


def build_report(
    workdirs: Sequence[Workdir],
    baseline_model: str | None = None,
    tuning_targets: Sequence[str] | None = None,
) -> Report:
    """Returns the accuracies, paired differences and claims for some runs.

    Args:
        workdirs: The runs. A study's variants are sorted into the order of `VARIANTS`.
        baseline_model: The model that the others are compared with. Default: the first.
        tuning_targets: The targets to mark as those that settings were chosen on. Default:
            `DEFAULT_TUNING_TARGETS`.

    Raises:
        UserError: No result has the model `baseline_model`.
    """
    ranks = {name: index for index, name in enumerate(VARIANTS)}
    workdirs = sorted(workdirs, key=lambda workdir: ranks.get(workdir.name, len(ranks)))
    rows = build_rows(workdirs)
    models = list(dict.fromkeys(row.model for row in rows))
    rows.sort(key=lambda row: models.index(row.model))
    if baseline_model and baseline_model not in models:
        raise UserError(
            f"Invalid --against={baseline_model}: no model has that name. "
            f"{suggest_name(baseline_model, models)}"
        )
    baselines = [row for row in rows if row.model == (baseline_model or models[0])]

    grouped_tasks: dict[tuple[int, int], list[Task]] = {}
    for task in dict.fromkeys(task for row in rows for task in row.results):
        grouped_tasks.setdefault((task.n_way, task.n_shot), []).append(task)
    task_groups = [
        _build_task_group(rows, baselines, grouped_tasks[key]) for key in sorted(grouped_tasks)
    ]
    claims = [
        Claim(statement, group, difference, judge_gain(difference.mean))
        for statement, row, baseline in list_claims(rows)
        for group in task_groups
        if (difference := _summarize_row(row, group.tasks, baseline)).mean
    ]
    if tuning_targets is None:
        tuning_targets = DEFAULT_TUNING_TARGETS
    return Report(workdirs, rows, task_groups, claims, tuning_targets)


def _build_task_group(rows: list[Row], baselines: list[Row], tasks: list[Task]) -> TaskGroup:
    """Compares each row with the baseline of the same method, or else with the first baseline."""
    rows = [row for row in rows if row.results.keys() & set(tasks)]
    baselines = [row for row in baselines if row.results.keys() & set(tasks)]
    differences = []
    for row in rows if baselines else ():
        matches = [other for other in baselines if other.method_label == row.method_label]
        baseline = matches[0] if matches and matches[0] is not row else baselines[0]
        if baseline is not row:
            difference = _summarize_row(row, tasks, baseline)
            if any(difference.estimates):
                differences.append(difference)
    accuracies = [_summarize_row(row, tasks) for row in rows]
    return TaskGroup(tasks, [*accuracies, *_summarize_paper_rows(rows, tasks)], differences)


def _summarize_row(row: Row, tasks: list[Task], baseline: Row | None = None) -> RowSummary:
    def estimate_tasks(subset: list[Task]) -> Estimate | None:
        if baseline:
            return estimate_difference(row, baseline, subset)
        return estimate_accuracy(row, subset)

    estimates = [estimate_tasks([task]) for task in tasks]
    return RowSummary(row, estimates, estimate_tasks(tasks), baseline)


def _summarize_paper_rows(rows: list[Row], tasks: list[Task]) -> Iterator[RowSummary]:
    """Yields the paper's accuracies, for the `tasks` on which one of `rows` is comparable."""
    columns = []
    for task in tasks:
        results = [result for row in rows for result in row.results.get(task, {}).values()]
        catalog_name = next(
            (
                result.record["published"]
                for result in results
                if result.paper_differences is not None
            ),
            "",
        )
        columns.append(get_paper_accuracies(catalog_name, task.n_shot))
    for method in dict.fromkeys(method for column in columns for method in column):
        estimates = [column.get(method) for column in columns]
        available, mean = [estimate for estimate in estimates if estimate], None
        if len(available) == len(estimates):
            means, intervals, episode_counts, _ = np.transpose(available)
            ci95 = float(np.linalg.norm(intervals)) / len(available)
            mean = Estimate(means.mean(), ci95, int(episode_counts.sum()), seed_count=1)
        row = Row(
            PAPER_MODEL,
            method,
            qualifier="",
            is_transductive=method.startswith("ISSNet"),
            is_pretrained=False,
        )
        yield RowSummary(row, estimates, mean)
