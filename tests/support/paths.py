"""Locations in the repository that tests read."""

from pathlib import Path

SUPPORT_DIRECTORY = Path(__file__).parent
PROJECT_DIRECTORY = SUPPORT_DIRECTORY.parents[1]
DOCS_DIRECTORY = PROJECT_DIRECTORY / "docs"
TINY_STUDY = SUPPORT_DIRECTORY / "tiny_study.py"
