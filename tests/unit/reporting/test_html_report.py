from issnet_jax.adaptation.prototypes import Prototypes
from issnet_jax.data.episodes import Task
from issnet_jax.evaluation.result_records import build_result_record
from issnet_jax.reporting.comparison import build_report
from issnet_jax.reporting.html_report import render_html_report
from issnet_jax.reporting.workdirs import Workdir
from issnet_jax.storage.workdir import GRID_FILE
from tests.support.html_parsing import MARKUP_NAME, ParsedPage


def render_single_result(path, name, confusion):
    """Returns the parsed report of one result, whose workdir, target and method are `name`."""
    record = build_result_record({}, Task(name, 5, 1), Prototypes(5), [40.0, 60.0])
    record |= {"model": "student", "image_size": 224, "stored_size": 257, "precision": "float32"}
    record |= {"method": name, "confusion": confusion}
    workdir = Workdir(path, name, seed=None, records=[record], episode_ids={}, metrics={})
    return ParsedPage(render_html_report(build_report([workdir])))


def test_render_html_report_markup_in_names_stays_text(tmp_path):
    (tmp_path / GRID_FILE).parent.mkdir()
    (tmp_path / GRID_FILE).write_bytes(b"png")
    page = render_single_result(tmp_path, MARKUP_NAME, {MARKUP_NAME: {MARKUP_NAME: 1}})
    assert not {"script", "b"} & set(page.tags)
    assert page.texts.count(MARKUP_NAME) == 4  # target, model, method and workdir
    # Those four, the grid's caption, and the matrix's summary, caption and class.
    assert sum(text.startswith(MARKUP_NAME) for text in page.texts) == 8


def test_render_html_report_many_classes_shows_lowest_recalls(tmp_path):
    confusion = {f"c{index:02}": {f"c{index:02}": index, "other": 1} for index in range(32)}
    texts = render_single_result(tmp_path, "run", confusion).texts
    assert any(text.endswith("for the hardest 30 of 32") for text in texts)
    assert [text for text in texts if text.startswith(("c29", "c30", "c31"))] == ["c29 30"]
