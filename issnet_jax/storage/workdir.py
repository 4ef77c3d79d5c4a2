"""The names of a workdir's files and stage directories."""

from pathlib import Path

STAGES = ("teacher", "stylized", "student", "finetune")
RESULTS_FILE = "results.json"
EPISODES_FILE = "episodes.json"
MISSING_TARGETS_FILE = "absent.json"
RESULT_FILES = (RESULTS_FILE, EPISODES_FILE, MISSING_TARGETS_FILE)  # discarded with `finetune`
CONFIG_FILE = "config.json"
VERSIONS_FILE = "versions.json"
LOG_FILE = "log.txt"
STAGE_FILE = "stage.json"
GRID_FILE = "teacher/grid.png"
SEED_DIRECTORY_PREFIX = "seed-"  # followed by the seed: the directory of a study's workdirs


def has_stage_record(workdir: Path) -> bool:
    """Returns whether any stage has been started in `workdir`."""
    return any((workdir / name / STAGE_FILE).exists() for name in STAGES)


def list_stages_from(name: str) -> tuple[str, ...]:
    """Returns the stage `name` and all later stages."""
    return STAGES[STAGES.index(name) :]
