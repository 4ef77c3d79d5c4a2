import base64
import io

import numpy as np
from PIL import Image

from issnet_jax.reporting.contact_sheet import Thumbnail, write_contact_sheet
from tests.support.html_parsing import MARKUP_NAME, ParsedPage

PIXELS = np.full((8, 12, 3), 200, np.uint8)


def test_write_contact_sheet_markup_in_names_stays_text(tmp_path):
    path, caption = tmp_path / "sheet.html", f"{MARKUP_NAME}\n50%"
    rows = {MARKUP_NAME: [Thumbnail(PIXELS, caption)]}
    write_contact_sheet(path, MARKUP_NAME, [MARKUP_NAME], rows)
    page = ParsedPage(path.read_text("utf-8"))
    title, _css, *body = page.texts
    assert [title, *body] == [MARKUP_NAME] * 4 + [caption]
    assert not {"script", "b"} & set(page.tags)


def test_write_contact_sheet_embeds_thumbnail_as_jpeg(tmp_path):
    path = tmp_path / "sheet.html"
    write_contact_sheet(path, "title", [], {"row": [Thumbnail(PIXELS, "caption")]})
    header, encoded = dict(ParsedPage(path.read_text("utf-8")).attributes)["src"].split(",")
    assert header == "data:image/jpeg;base64"
    np.testing.assert_array_equal(Image.open(io.BytesIO(base64.b64decode(encoded))), PIXELS)
