"""A report's tables as Markdown, LaTeX and CSV. Users' names are escaped in each format."""

import csv
import io
import math
import re
from collections.abc import Iterator

from issnet_jax.base.csv_files import escape_formula
from issnet_jax.reporting.comparison import PAPER_MODEL, Report, RowSummary, TaskGroup
from issnet_jax.reporting.labels import NO_RESULTS_MESSAGE
from issnet_jax.reporting.tables import Table, build_result_tables
from issnet_jax.reporting.terminal import align_columns

_LATEX_ESCAPES = {
    **{character: f"\\{character}" for character in "&%$#_{}"},
    **{character: f"{{{character}}}" for character in "[]*"},  # a preceding `\\` would parse them
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "±": r"$\pm$",
    "†": r"$^\dagger$",
    "‡": r"$^\ddagger$",
}
_CSV_COLUMNS = (
    *("kind", "model", "method", "minus_model", "minus_method", "target", "n_way", "n_shot"),
    *("value", "ci95", "episodes", "seeds", "transductive", "pretrained", "chosen_on"),
)


def _normalize_whitespace(text: str) -> str:
    return " ".join(text.split())


def render_markdown(report: Report) -> str:
    """Returns the result tables of `report` as Markdown."""
    tables = map(_render_markdown_table, build_result_tables(report))
    return "\n".join(tables) or f"{NO_RESULTS_MESSAGE}\n"


def _escape_markdown(text: str) -> str:
    return re.sub(r"[\\`*_\[\]<>|&~$]", r"\\\g<0>", _normalize_whitespace(text))


def _render_markdown_table(table: Table) -> str:
    delimiters = ["---"] * table.label_column_count + ["--:"] * table.number_column_count
    header, *body = (list(map(_escape_markdown, row)) for row in [table.header, *table.body])
    lines = [f"| {' | '.join(row)} |" for row in align_columns([header, delimiters, *body])]
    notes = " ".join(map(_escape_markdown, table.notes))
    return "\n".join([f"### {_escape_markdown(table.title)}", "", *lines, "", notes, ""])


def render_latex(report: Report) -> str:
    """Returns the result tables of `report` as LaTeX, which requires adjustbox and booktabs."""
    tables = list(map(_render_latex_table, build_result_tables(report)))
    requirements = r"% Needs \usepackage{adjustbox,booktabs}"
    return "\n".join([requirements, *(tables or [f"% {NO_RESULTS_MESSAGE}\n"])])


def _escape_latex(text: str) -> str:
    """Also typesets the sign of a negative estimate as a minus."""
    escaped = _normalize_whitespace(text).translate(str.maketrans(_LATEX_ESCAPES))
    return re.sub(r"^-(?=\d+\.\d\d )", "$-$", escaped)


def _render_latex_table(table: Table) -> str:
    header, *body = (
        " & ".join(map(_escape_latex, row)) + r" \\" for row in [table.header, *table.body]
    )
    alignments = "l" * table.label_column_count + "r" * table.number_column_count
    caption = _escape_latex(" ".join([f"{table.title}.", *table.notes]))
    lines = [
        r"\begin{table*}",
        r"\centering",
        rf"\caption{{{caption}}}",
        r"\begin{adjustbox}{max width=\linewidth}",
        rf"\begin{{tabular}}{{{alignments}}}",
        r"\toprule",
        header,
        r"\midrule",
        *body,
        r"\bottomrule",
        r"\end{tabular}",
        r"\end{adjustbox}",
        r"\end{table*}",
    ]
    return "\n".join(lines) + "\n"


def render_csv(report: Report) -> str:
    """Returns a CSV table with one line for each accuracy and paired difference of `report`."""
    writer = csv.writer(buffer := io.StringIO(), lineterminator="\n")
    writer.writerow(_CSV_COLUMNS)
    for group in report.task_groups:
        summaries = [*group.accuracies, *group.differences]
        summaries += [claim.difference for claim in report.claims if claim.task_group is group]
        # A claim can repeat one of the group's differences.
        unique = {(id(summary.row), id(summary.baseline)): summary for summary in summaries}
        for summary in unique.values():
            writer.writerows(_build_csv_rows(report, group, summary))
    return buffer.getvalue()


def _build_csv_rows(
    report: Report, group: TaskGroup, summary: RowSummary
) -> Iterator[list[str | int]]:
    """Yields the values of `_CSV_COLUMNS` for each estimate of `summary`, and for its mean."""
    row, estimates, mean, baseline = summary
    kind = "paper" if row.model == PAPER_MODEL else "difference" if baseline else "accuracy"
    names = [row.model, row.method_label]
    names += [baseline.model, baseline.method_label] if baseline else ["", ""]
    for target, estimate in zip(group.column_names, [*estimates, mean], strict=True):
        if estimate:
            flags = row.is_transductive, row.is_pretrained, target in report.tuning_targets
            yield [
                kind,
                *map(escape_formula, [*names, target]),
                group.tasks[0].n_way,
                group.tasks[0].n_shot,
                f"{estimate.mean:.4f}",
                "" if math.isnan(estimate.ci95) else f"{estimate.ci95:.4f}",
                estimate.episode_count,
                estimate.seed_count,
                *(str(flag).lower() for flag in flags),
            ]
