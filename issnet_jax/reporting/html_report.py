"""A report as one HTML page that needs no other file, no script and no network."""

import collections
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from issnet_jax.data.episodes import Task
from issnet_jax.evaluation.statistics import Estimate
from issnet_jax.reporting.charts import render_bar_chart, render_training_curves
from issnet_jax.reporting.claims import STRATEGY_LABELS
from issnet_jax.reporting.comparison import Report
from issnet_jax.reporting.html_pages import CaptionedImage, render_page
from issnet_jax.reporting.labels import NO_RESULTS_MESSAGE
from issnet_jax.reporting.report_file import REPORT_TITLE
from issnet_jax.reporting.rows import Row, SeedResult
from issnet_jax.reporting.tables import build_progress_table, build_result_tables
from issnet_jax.reporting.workdirs import TRAINING_CAPTIONS
from issnet_jax.storage.workdir import GRID_FILE

_MAX_CONFUSION_CLASSES = 30
_SVG_MEDIA_TYPE = "image/svg+xml"


class ConfusionMatrix(NamedTuple):
    """The confusion of one row on one task, summed over seeds."""

    caption: str
    # By true class, the fraction of its queries predicted as each class, in the order of the keys.
    fractions: dict[str, list[float]]


def render_html_report(report: Report) -> str:
    """Returns the HTML page of `report`, with its charts and style grids embedded."""
    return render_page(
        "report.html",
        REPORT_TITLE,
        result_tables=list(build_result_tables(report)),
        no_results_message=NO_RESULTS_MESSAGE,
        strategy_charts=list(_plot_strategies(report)),
        style_grids=list(_read_style_grids(report)),
        training_curves=list(_plot_training_metrics(report)),
        confusion_matrices=list(_list_confusion_matrices(report)),
        progress_table=build_progress_table(report),
    )


def _plot_strategies(report: Report) -> Iterator[CaptionedImage]:
    """Yields a bar chart for each task group and model that has several of Fig. 4's strategies."""
    for group in report.task_groups:
        series_by_model: dict[str, dict[str, list[Estimate | None]]] = {}
        for method, label in STRATEGY_LABELS.items():
            for row, estimates, mean, _ in group.accuracies:
                if row.method == method:
                    model = f"{row.model} ({row.qualifier})" if row.qualifier else row.model
                    series_by_model.setdefault(model, {})[label] = [*estimates, mean]
        for model, series in series_by_model.items():
            if len(series) > 1:
                svg = render_bar_chart(group.column_names, series)
                caption = f"{model}, fine-tuned, {group}. The whiskers are 95% intervals."
                yield CaptionedImage(svg, _SVG_MEDIA_TYPE, caption, "Bars of accuracy")


def _read_style_grids(report: Report) -> Iterator[CaptionedImage]:
    for workdir in report.workdirs:
        if (path := workdir.path / GRID_FILE).exists():
            caption = f"{workdir.title}: styles along the top, source images down the left."
            yield CaptionedImage(path.read_bytes(), "image/png", caption, "Stylized images")


def _plot_training_metrics(report: Report) -> Iterator[CaptionedImage]:
    for directory, caption in TRAINING_CAPTIONS.items():
        runs = [
            (workdir.name, workdir.metrics[directory])
            for workdir in report.workdirs
            if directory in workdir.metrics
        ]
        if runs:
            svg = render_training_curves(runs)
            yield CaptionedImage(svg, _SVG_MEDIA_TYPE, caption, "Training curves")


def _list_confusion_matrices(report: Report) -> Iterator[tuple[Row, list[ConfusionMatrix]]]:
    """Yields each row that has confusion counts, with a matrix for each task that has them."""
    for row in report.rows:
        matrices = [
            matrix
            for task, results_by_seed in row.results.items()
            if (matrix := _build_confusion_matrix(task, results_by_seed.values())).fractions
        ]
        if matrices:
            yield row, matrices


def _build_confusion_matrix(task: Task, results: Iterable[SeedResult]) -> ConfusionMatrix:
    """Returns the matrix of the `_MAX_CONFUSION_CLASSES` classes with the lowest recall."""
    counts: dict[str, collections.Counter[str]] = collections.defaultdict(collections.Counter)
    for result in results:
        for name, prediction_counts in result.record.get("confusion", {}).items():
            counts[name].update(prediction_counts)
    names_by_recall = sorted(counts, key=lambda name: counts[name][name] / counts[name].total())
    names = sorted(names_by_recall[:_MAX_CONFUSION_CLASSES])
    caption = f"{task}: the percentage of each class's queries taken for each class"
    if len(counts) > len(names):
        caption += f", for the hardest {len(names)} of {len(counts)}"
    fractions = {
        name: [counts[name][predicted] / counts[name].total() for predicted in names]
        for name in names
    }
    return ConfusionMatrix(caption, fractions)
