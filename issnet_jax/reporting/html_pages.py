"""Renders self-contained HTML pages from the Jinja2 templates in `templates/`."""

import base64
from typing import NamedTuple

import jinja2

_ENVIRONMENT = jinja2.Environment(
    loader=jinja2.PackageLoader("issnet_jax.reporting"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    keep_trailing_newline=True,
)


class CaptionedImage(NamedTuple):
    """An encoded image, which the macro `render_figure` embeds in a page."""

    content: bytes
    media_type: str
    caption: str
    alt_text: str = ""

    @property
    def data_uri(self) -> str:
        return f"data:{self.media_type};base64,{base64.b64encode(self.content).decode()}"


def render_page(template_name: str, title: str, **variables: object) -> str:
    """Returns the HTML of `template_name`, with `title` and `variables` escaped and inserted."""
    return _ENVIRONMENT.get_template(template_name).render(title=title, **variables)
