import jinja2
import pytest

from issnet_jax.reporting.html_pages import render_page


def test_render_page_missing_variable_raises():
    with pytest.raises(jinja2.UndefinedError, match="notes"):
        render_page("contact_sheet.html", "title", rows={}, thumbnail_size=1)
