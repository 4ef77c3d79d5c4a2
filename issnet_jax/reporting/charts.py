"""A report's charts, as SVG. The only importer of Matplotlib."""

import io
import math
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import matplotlib
import numpy as np
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from issnet_jax.evaluation.statistics import Estimate

_RC_PARAMS: Any = {
    "text.parse_math": False,  # a $ in a user's name is a literal character
    "svg.fonttype": "none",  # the browser has fonts for any script
    "svg.hashsalt": "issnet",
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
}
_MAX_CURVE_POINTS = 200
_MAX_PANELS_PER_ROW = 4
_LINE_STYLES = ("-", "--", ":", "-.")

MetricRecords = Sequence[Mapping[str, float]]


def _render_svg(width_inches: float, height_inches: float, plot: Callable[[Figure], None]) -> bytes:
    with matplotlib.rc_context(_RC_PARAMS), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        plot(figure := Figure((width_inches, height_inches), layout="constrained"))
        figure.savefig(buffer := io.BytesIO(), format="svg", metadata={"Date": None})
    return buffer.getvalue()


def render_bar_chart(
    group_names: Sequence[str], series: Mapping[str, Sequence[Estimate | None]]
) -> bytes:
    """Returns the SVG of a grouped bar chart of accuracies, with 95% intervals as error bars.

    Args:
        group_names: The labels of the x axis.
        series: By legend label, an accuracy in percent for each group, or None for no bar.
    """

    def plot_bars(figure: Figure) -> None:
        axes, bar_width = figure.subplots(), 0.8 / len(series)
        for index, (name, estimates) in enumerate(series.items()):
            means, errors = np.transpose(
                [(value.mean, value.ci95) if value else (np.nan, 0) for value in estimates]
            )
            x = np.arange(len(group_names)) - 0.4 + (index + 0.5) * bar_width
            axes.bar(x, means, bar_width, yerr=errors, label=name, error_kw={"linewidth": 1})
        axes.set_xticks(range(len(group_names)), group_names)
        axes.set_ylabel("accuracy, %")
        figure.legend(loc="outside upper center", ncols=len(series), frameon=False)

    return _render_svg(max(1 + 1.2 * len(group_names), 4.5), 3, plot_bars)


def render_training_curves(runs: Sequence[tuple[str, MetricRecords]]) -> bytes:
    """Returns the SVG of a figure with a panel for each metric and a curve for each run.

    `runs` holds pairs of a name and metric records, each record with a "step". Runs with the same
    name share a line style. A long curve is averaged down to `_MAX_CURVE_POINTS` points.
    """
    metric_names = dict.fromkeys(key for _, records in runs for record in records for key in record)
    del metric_names["step"]
    run_names = list(dict.fromkeys(name for name, _ in runs))
    styles: dict[str, Any] = {
        name: {
            "color": f"C{index % 10}",
            "linestyle": _LINE_STYLES[index // 10 % len(_LINE_STYLES)],
            "linewidth": 1.2,
        }
        for index, name in enumerate(run_names)
    }
    column_count = min(len(metric_names), _MAX_PANELS_PER_ROW)
    row_count = math.ceil(len(metric_names) / _MAX_PANELS_PER_ROW)
    legend_row_count = math.ceil(len(run_names) / column_count)

    def plot_curves(figure: Figure) -> None:
        for index, metric in enumerate(metric_names, 1):
            axes = figure.add_subplot(row_count, column_count, index, title=metric, xlabel="step")
            for name, records in runs:
                points = [
                    (record["step"], record[metric]) for record in records if metric in record
                ]
                if points:
                    bins = np.array_split(points, min(len(points), _MAX_CURVE_POINTS))
                    x, y = np.transpose([bin_points.mean(0) for bin_points in bins])
                    axes.plot(x, y, marker="." if len(x) < 10 else "", **styles[name])
        handles = [Line2D([], [], **styles[name]) for name in run_names]
        figure.legend(
            handles, run_names, loc="outside lower center", ncols=column_count, frameon=False
        )

    return _render_svg(3 * column_count, 2.4 * row_count + 0.2 * legend_row_count, plot_curves)
