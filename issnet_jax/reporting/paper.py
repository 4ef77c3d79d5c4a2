"""The paper's published accuracies, and how the protocol of a result differs from theirs."""

import csv
import functools
from importlib import resources
from typing import Any

from issnet_jax.evaluation.statistics import Estimate
from issnet_jax.reporting.workdirs import Workdir
from issnet_jax.storage.results import ResultRecord

_EPISODE_COUNT, _IMAGE_SIZE = 600, 224
# The paper's values of the student's fields that change its training most.
_STUDENT_FIELDS = {
    "epochs": 1000,
    "learning_rate": 1e-3,
    "schedule": "constant",
    "optimizer": "sgd",
    "muon_rate": 0,
    "objective": "kl+bsr",
    "stylized": True,
}


def is_comparable_with_paper(
    record: ResultRecord, settings: dict[str, Any], student_workdir: Workdir
) -> bool:
    """Returns whether a result has the paper's source and target, as published, and its task.

    Args:
        record: The result.
        settings: Its evaluation settings, with "n_query" and "query_concentration".
        student_workdir: The run that trained the evaluated model.
    """
    stage = student_workdir.get_stage_record("student")
    return bool(
        stage.is_finished
        and (stage.outcome.get("papers_source") or stage.outcome.get("papers_data"))
        and get_paper_accuracies(record.get("published", ""), record["n_shot"])
        and record["n_way"] == 5
        and settings["n_query"] == 15
        and settings["query_concentration"] == 0
    )


def list_protocol_differences(record: ResultRecord, student_workdir: Workdir) -> list[str]:
    """Describes how the comparable result `record`, of the student in `student_workdir`, differs.

    Each description gives our value, and then the paper's.
    """
    stage = student_workdir.get_stage_record("student")
    fingerprint = stage.fingerprint
    pairs = {
        "training size": (fingerprint.get("data.image_size", _IMAGE_SIZE), _IMAGE_SIZE),
        "test size": (record["image_size"], _IMAGE_SIZE),
        "episodes": (min(len(record["episodes"]), _EPISODE_COUNT), _EPISODE_COUNT),
        **{
            f"student.{name}": (fingerprint.get(f"student.{name}", value), value)
            for name, value in _STUDENT_FIELDS.items()
        },
    }
    differences = [
        f"{name} {_format_value(ours)}, not {_format_value(papers)}"
        for name, (ours, papers) in pairs.items()
        if ours != papers
    ]
    if not stage.outcome.get("papers_data"):
        differences.append("style datasets other than the paper's complete six")
    return differences


def _format_value(value: Any) -> str:
    return f"{value:g}" if isinstance(value, float) else str(value)


@functools.cache
def get_paper_accuracies(target: str, n_shot: int) -> dict[str, Estimate]:
    """Returns Table 1's accuracies by method, in percent, for a catalog `target` and `n_shot`.

    The result is empty if the table has no such column.
    """
    text = resources.files(__package__).joinpath("paper_table_1.csv").read_text("utf-8")
    accuracies = {}
    for row in csv.DictReader(text.splitlines()):
        if cell := row.get(f"{target} {n_shot}"):
            mean, ci95 = map(float, cell.split("±"))
            accuracies[row["method"]] = Estimate(mean, ci95, _EPISODE_COUNT, seed_count=1)
    return accuracies
