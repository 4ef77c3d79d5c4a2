"""Results as rows, one for each model and method, with their means and paired differences."""

import dataclasses
from collections.abc import Sequence
from pathlib import PurePosixPath
from typing import Any, NamedTuple

import numpy as np

from issnet_jax.data.episodes import Task
from issnet_jax.evaluation.statistics import Estimate, estimate_mean
from issnet_jax.reporting.paper import is_comparable_with_paper, list_protocol_differences
from issnet_jax.reporting.workdirs import Workdir
from issnet_jax.storage.results import ResultRecord, format_method_label
from issnet_jax.storage.stage_record import INIT_WEIGHTS_KEY


class SeedResult(NamedTuple):
    """The result of one row on one task, for one training seed."""

    record: ResultRecord
    episode_ids: list[int]  # empty if the workdir's episode file lacks the task
    paper_differences: list[str] | None  # of its protocol; None if it is not comparable


@dataclasses.dataclass
class Row:
    """The results of one model and method with the same settings."""

    model: str
    method: str
    qualifier: str  # distinguishes the row from others of the same model and method
    is_transductive: bool
    is_pretrained: bool
    # By task and training seed. The seed is None for a model that no study trained.
    results: dict[Task, dict[int | None, SeedResult]] = dataclasses.field(default_factory=dict)

    @property
    def method_label(self) -> str:
        return f"{self.method} ({self.qualifier})" if self.qualifier else self.method


class _ResolvedRecord(NamedTuple):
    """A result record with its display names and its provenance."""

    model: str
    method: str
    settings: dict[str, Any]
    student_workdir: Workdir | None  # the run that trained the model, if it is in the report
    workdir: Workdir  # the run that evaluated it
    record: ResultRecord


def build_rows(workdirs: Sequence[Workdir]) -> list[Row]:
    """Returns the results of `workdirs` as rows, grouped by model and method."""
    groups: dict[tuple[str, str], list[_ResolvedRecord]] = {}
    for workdir in workdirs:
        for record in workdir.records:
            resolved = _resolve_record(record, workdir, workdirs)
            groups.setdefault((resolved.model, resolved.method), []).append(resolved)
    return [row for group in groups.values() for row in _split_by_settings(group)]


def _resolve_record(
    record: ResultRecord, workdir: Workdir, workdirs: Sequence[Workdir]
) -> _ResolvedRecord:
    student_workdir = _find_student_workdir(record, workdir, workdirs)
    fingerprint = workdir.get_stage_record("finetune").fingerprint
    settings = {
        **record["settings"],
        **{name: record[name] for name in ("image_size", "stored_size", "precision")},
        "n_query": fingerprint.get("finetune.n_query"),
        "query_concentration": fingerprint.get("finetune.query_concentration"),
        "episode_seed": fingerprint.get("seed"),
        "weights": None if student_workdir else record["weights"][:6],
    }
    model = student_workdir.name if student_workdir else PurePosixPath(record["model"]).name
    method = format_method_label(record)
    return _ResolvedRecord(model, method, settings, student_workdir, workdir, record)


def _find_student_workdir(
    record: ResultRecord, workdir: Workdir, workdirs: Sequence[Workdir]
) -> Workdir | None:
    """Returns the one of `workdirs` that trained the model of `record`, a result of `workdir`."""
    if record["model"] == "student":
        return workdir
    for candidate in workdirs:
        digests = {other["weights"] for other in candidate.records if other["model"] == "student"}
        is_sibling = candidate.path.parent == workdir.path.parent
        # A sibling that the record names also matches if it has no results of its own.
        if is_sibling and record["model"] == f"../{candidate.path.name}":
            if digests <= {record["weights"]}:
                return candidate
        elif record["weights"] in digests:
            return candidate
    return None


def _split_by_settings(group: list[_ResolvedRecord]) -> list[Row]:
    """Returns the rows of one model and method. No result overwrites a different one."""
    names = dict.fromkeys(name for resolved in group for name in resolved.settings)
    varying_names = {
        name for name in names if len({repr(resolved.settings.get(name)) for resolved in group}) > 1
    }
    rows: dict[str, Row] = {}
    for model, method, settings, student_workdir, workdir, record in group:
        qualifier = ", ".join(
            f"{name}={settings.get(name)}"
            for name in names
            if name in varying_names or (name == "query_concentration" and settings[name])
        )
        task = Task(*(record[name] for name in Task._fields))
        seed = student_workdir.seed if student_workdir else None
        existing = rows[qualifier].results.get(task, {}).get(seed) if qualifier in rows else None
        if existing and existing.record["episodes"] != record["episodes"]:
            qualifier = ", ".join(filter(None, [qualifier, f"in {workdir.name}"]))
        is_pretrained = not student_workdir or bool(
            student_workdir.get_stage_record("student").fingerprint.get(INIT_WEIGHTS_KEY)
        )
        row = rows.setdefault(
            qualifier, Row(model, method, qualifier, record["transductive"], is_pretrained)
        )
        episode_ids = workdir.episode_ids.get(task, [])[: len(record["episodes"])]
        paper_differences = None
        if (
            student_workdir
            and not is_pretrained
            and is_comparable_with_paper(record, settings, student_workdir)
        ):
            paper_differences = list_protocol_differences(record, student_workdir)
        row.results.setdefault(task, {})[seed] = SeedResult(record, episode_ids, paper_differences)
    return list(rows.values())


def estimate_accuracy(row: Row, tasks: Sequence[Task]) -> Estimate | None:
    """Returns the mean accuracy of `row` over `tasks`, in percent.

    Only the seeds that have all of `tasks` count. Returns None if there is no such seed.
    """
    if not (seeds := _list_complete_seeds(row, tasks)):
        return None
    accuracies_by_task = []
    for task in tasks:
        accuracies_by_seed = [row.results[task][seed].record["episodes"] for seed in seeds]
        episode_count = min(map(len, accuracies_by_seed))
        accuracies_by_task.append(
            np.array([accuracies[:episode_count] for accuracies in accuracies_by_seed])
        )
    return estimate_mean(accuracies_by_task)


def estimate_difference(row: Row, baseline: Row, tasks: Sequence[Task]) -> Estimate | None:
    """Returns the accuracy of `row` minus that of `baseline` over `tasks`, in percentage points.

    Results are paired by episode and by seed. Returns None unless the rows have the same episodes
    and a seed in common. A result without a seed pairs with every seed.
    """
    row_seeds = _list_complete_seeds(row, tasks)
    baseline_seeds = _list_complete_seeds(baseline, tasks)
    seed_pairs = [(a, b) for a in row_seeds for b in baseline_seeds if a == b or None in (a, b)]
    if not seed_pairs:
        return None
    differences_by_task = []
    for task in tasks:
        pairs = [(row.results[task][a], baseline.results[task][b]) for a, b in seed_pairs]
        episode_count = min(len(result.episode_ids) for pair in pairs for result in pair)
        if not episode_count or any(
            a.episode_ids[:episode_count] != b.episode_ids[:episode_count] for a, b in pairs
        ):
            return None
        accuracies = np.array(
            [[result.record["episodes"][:episode_count] for result in pair] for pair in pairs]
        )
        differences_by_task.append(accuracies[:, 0] - accuracies[:, 1])
    seed_counts = [len(seed_pairs)]
    if not row.is_pretrained:
        seed_counts.append(len(row_seeds))
    if not baseline.is_pretrained:
        seed_counts.append(len(baseline_seeds))
    return estimate_mean(differences_by_task)._replace(seed_count=min(seed_counts))


def _list_complete_seeds(row: Row, tasks: Sequence[Task]) -> list[int | None]:
    """Returns the seeds for which `row` has a result on each of `tasks`."""
    first, *others = (row.results.get(task, {}) for task in tasks)
    return [seed for seed in first if all(seed in results_by_seed for results_by_seed in others)]
