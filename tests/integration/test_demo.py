import json
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

SHORT_RUN = ["teacher.steps=150", "student.epochs=3", "finetune.methods=prototypes"]


@pytest.mark.parametrize(
    ("overrides", "expected_methods"),
    [
        pytest.param(SHORT_RUN, {"prototypes"}, id="short"),
        pytest.param([], {"prototypes", "finetune"}, marks=pytest.mark.slow, id="full"),
    ],
)
def test_demo_in_empty_directory_learns_and_stylizes(tmp_path, overrides, expected_methods):
    flags = [f"--config.{override}" for override in overrides]
    command = [sys.executable, "-m", "issnet_jax.main", "--config=demo", *flags]
    process = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert process.returncode == 0, process.stderr
    assert "seeded random features" in process.stderr
    assert "near chance" not in process.stderr

    workdir = tmp_path / "runs/demo"
    records = json.loads((workdir / "results.json").read_text())
    assert {record["method"] for record in records} == expected_methods
    assert min(record["accuracy"] for record in records) > 60
    source_classes, target_classes = (
        {path.name for path in workdir.glob(pattern)}
        for pattern in ("drawn/source/*", "drawn/targets/*/*")
    )
    assert source_classes.isdisjoint(target_classes)

    # Each column of the grid is nearer in hue to its own style than to any other.
    with Image.open(tmp_path / process.stdout.split("Pictures:")[1].strip()) as grid:
        colors = np.array(grid.resize((5, 7), Image.Resampling.BOX), float)[:, 1:]
    hues = colors - colors.mean(-1, keepdims=True)
    distances = np.linalg.norm(hues[1:].mean(0)[:, None] - hues[0], axis=-1)
    assert distances.argmin(1).tolist() == [0, 1, 2, 3]
