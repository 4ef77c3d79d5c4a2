import pytest

from issnet_jax.base.errors import get_first_line


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        ("Invalid header.\nDetails follow.", "Invalid header"),
        ("\n  Version 1.2 is unsupported. \r\n", "Version 1.2 is unsupported"),
        ("x" * 300, "x" * 200),
        ("", "ValueError"),
    ],
    ids=["several lines", "whitespace", "long", "empty"],
)
def test_get_first_line_any_message_returns_short_line(message, expected):
    assert get_first_line(ValueError(message)) == expected
