"""Recognizes an HTML report that issnet wrote. Imports neither Matplotlib nor JAX."""

from pathlib import Path

# Every release has written this title. Changing it would make a study reject its earlier reports.
REPORT_TITLE = "ISSNet report"
_HEAD_BYTES = 1024


def is_report_file(path: Path) -> bool:
    """Returns whether `path` is a file with a report's <title> in its first 1,024 bytes."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return f"<title>{REPORT_TITLE}</title>".encode() in file.read(_HEAD_BYTES)
