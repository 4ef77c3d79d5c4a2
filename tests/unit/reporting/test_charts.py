from xml.etree import ElementTree

from issnet_jax.evaluation.statistics import Estimate
from issnet_jax.reporting.charts import render_bar_chart, render_training_curves

NAME = "=<b>$x$ & 5%_|[\\input{y}"


def test_render_bar_chart_special_characters_stay_text():
    svg = render_bar_chart([NAME], {"DA": [Estimate(50, 1, 1, 1)]})
    assert NAME in ElementTree.fromstring(svg).itertext()


def test_render_training_curves_special_characters_stay_text():
    svg = render_training_curves([(NAME, [{"step": 1, "loss": 1}])])
    assert NAME in ElementTree.fromstring(svg).itertext()
