import pytest

from issnet_jax.adaptation.prototypes import Prototypes
from issnet_jax.data.episodes import Task
from issnet_jax.evaluation.result_records import build_result_record
from issnet_jax.reporting.terminal import format_results_table


def build_record(target, accuracies):
    return build_result_record({}, Task(target, 5, 1), Prototypes(5), accuracies)


def test_format_results_table_has_interval_of_each_target_and_of_mean():
    records = [build_record("a", [40, 60, 40, 60]), build_record("b", [70, 70, 70, 70])]
    assert records[0]["ci95"] == pytest.approx(1.96 * 10 / 2)
    rows = [line.split() for line in format_results_table(records).splitlines()[2:5]]
    assert rows == [
        ["a", "50.00", "±", "9.80"],
        ["b", "70.00", "±", "0.00"],
        ["mean", "60.00", "±", "4.90"],
    ]


def test_format_results_table_single_episode_has_no_interval():
    record = build_record("a", [60.0])
    assert record["ci95"] is None
    assert "60.00 ± n/a" in format_results_table([record])
