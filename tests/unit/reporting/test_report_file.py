import subprocess
import sys

import pytest

from issnet_jax.reporting.comparison import build_report
from issnet_jax.reporting.html_report import render_html_report
from issnet_jax.reporting.report_file import is_report_file

# The first lines of the reports that earlier releases wrote.
STORED_HEAD = b'<!doctype html>\n<meta charset="utf-8">\n<title>ISSNet report</title>\n'


def test_is_report_file_accepts_rendered_report(tmp_path):
    path = tmp_path / "report.html"
    path.write_text(render_html_report(build_report([])), encoding="utf-8")
    assert is_report_file(path)


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        pytest.param(STORED_HEAD, True, id="earlier_release"),
        pytest.param(b"", False, id="empty"),
        pytest.param(b"\xff\xfe\x00", False, id="binary"),
        pytest.param(b"<title>Notes</title><h1>ISSNet report</h1>", False, id="other_title"),
        pytest.param(b" " * 1024 + STORED_HEAD, False, id="title_after_head"),
    ],
)
def test_is_report_file_requires_title_in_head(tmp_path, content, expected):
    path = tmp_path / "report.html"
    path.write_bytes(content)
    assert is_report_file(path) == expected


def test_is_report_file_rejects_directory_and_missing_path(tmp_path):
    assert not is_report_file(tmp_path)
    assert not is_report_file(tmp_path / "missing.html")


def test_report_file_imports_neither_matplotlib_nor_jax():
    code = "import sys, issnet_jax.reporting.report_file; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"matplotlib", "jax"} & set(modules)
