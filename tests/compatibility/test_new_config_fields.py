"""A release that adds config fields opens the stored workdirs as finished."""

import shutil
import subprocess
import sys
import tarfile
from pathlib import Path

from tests.compatibility.test_stored_formats_extended import ARCHIVE_PATH, snapshot_outputs
from tests.support.paths import PROJECT_DIRECTORY

NEW_FIELD = '    new_{name}: int = declare_field(3, "a later field")\n'
SCHEMA_CLASSES = {
    "config/schema.py": ("Data", "Teacher", "Stylized", "Student", "Evaluation"),
    "adaptation/options.py": ("FineTune", "Best"),
}
SCRIPT = """
from issnet_jax import UserError, load_config, run_config

for name in ("muon", "study"):
    config = load_config(f"configs/{name}.py")
    assert config.student.new_student == config.finetune.new_finetune == 3
    run_config(config, f"runs/{name}")
try:
    run_config(load_config("configs/muon.py", {"student.new_student": 4}), "runs/muon")
except UserError as error:
    print(error)
"""


def add_fields(package_directory):
    """Declares one more field in every section, and in the options of each built-in method."""
    for file, names in SCHEMA_CLASSES.items():
        source = (package_directory / file).read_text()
        for name in names:
            docstring_end = source.index('"""\n\n', source.index(f"class {name}")) + 5
            field = NEW_FIELD.format(name=name.lower())
            source = source[:docstring_end] + field + source[docstring_end:]
        (package_directory / file).write_text(source)


def read_results_files(directory):
    return {path: path.read_bytes().count(b'"accuracy"') for path in directory.rglob("results*")}


def test_run_config_after_adding_fields_keeps_stages_finished_and_scores_valid(tmp_path):
    with tarfile.open(ARCHIVE_PATH) as archive:
        archive.extractall(tmp_path, filter="data")
    add_fields(Path(shutil.copytree(PROJECT_DIRECTORY / "issnet_jax", tmp_path / "issnet_jax")))
    runs = tmp_path / "runs"
    outputs, result_counts = snapshot_outputs(runs), read_results_files(runs)

    command = [sys.executable, "-c", SCRIPT]  # which imports the package in its working directory
    process = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert process.returncode == 0, process.stderr
    assert snapshot_outputs(runs) == outputs
    assert read_results_files(runs) == result_counts
    assert "student.new_student is 4, but the stage was started with 3" in process.stdout
