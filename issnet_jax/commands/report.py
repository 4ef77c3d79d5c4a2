"""`issnet report`: writes the results of workdirs as an HTML page or as tables."""

import argparse
from pathlib import Path

from issnet_jax.base.outputs import replace_output, validate_replaceable
from issnet_jax.reporting.comparison import build_report
from issnet_jax.reporting.formats import render_csv, render_latex, render_markdown
from issnet_jax.reporting.html_report import render_html_report
from issnet_jax.reporting.workdirs import find_workdirs

_TABLE_RENDERERS = {".md": render_markdown, ".csv": render_csv, ".tex": render_latex}


def run_command(arguments: argparse.Namespace) -> None:
    """Writes the report of `arguments.workdirs` to each `--out`, in the format of its suffix."""
    output_paths = arguments.out or [Path("report.html")]
    for path in output_paths:
        validate_replaceable(path)
    report = build_report(
        find_workdirs(arguments.workdirs),
        baseline_model=arguments.against,
        tuning_targets=arguments.chosen_on,
    )
    for path in output_paths:
        text = _TABLE_RENDERERS.get(path.suffix.lower(), render_html_report)(report)
        with replace_output(path) as temporary_path:
            temporary_path.write_text(text, encoding="utf-8", errors="replace")
        print(f"Report:   {path}")
