"""An HTML parser for the tests of escaping."""

from html.parser import HTMLParser

# Would add an element or an attribute, or be evaluated, if a page did not escape it.
MARKUP_NAME = """</title><script>x</script><b id="x" lang='y'>&amp; {{ 7 * 7 }} {% raw %} é"""


class ParsedPage(HTMLParser):
    """The tag names, attributes and text nodes of `html`, in document order."""

    def __init__(self, html):
        super().__init__()
        self.tags, self.attributes, self.texts = [], [], []
        self.feed(html)
        self.close()

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.attributes += attributes

    def handle_data(self, text):
        if text.strip():
            self.texts.append(text)
