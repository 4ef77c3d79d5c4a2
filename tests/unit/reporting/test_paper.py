import csv

import pytest

from issnet_jax.reporting.paper import get_paper_accuracies


def test_get_paper_accuracies_matches_reference_table(real_data):
    path = real_data / "reference/table1.csv"
    if not path.exists():
        pytest.skip("needs table1.csv among the reference values")
    compared_count = 0
    for row in csv.DictReader(path.read_text().splitlines()):
        accuracies = get_paper_accuracies(row["target"], int(row["n_shot"]))
        if estimate := accuracies.get(row["method"]):
            assert (estimate.mean, estimate.ci95) == (float(row["accuracy"]), float(row["ci95"]))
            compared_count += 1
    assert compared_count == 8 * 15
