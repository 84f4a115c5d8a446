import pytest

from common.web.markdown import render_markdown


@pytest.mark.parametrize(
    "text",
    [
        "<script>alert(1)</script>",
        "<img src=x onerror=alert(1)>",
        "![x](https://example.com/pixel.png)",
        "![x][pixel]\n\n[pixel]: https://example.com/pixel.png",
        '![<img src="x">](y)',
        "[x](javascript:alert(1))",
        "[x](JaVa&#83;cript:alert(1))",
        "[x](data:text/html,hello)",
        "| a |\n|:-:|\n| b |",
        "<img src=x>" * 10_000,
    ],
    ids=lambda text: text[:30],
)
def test_markdown_emits_no_scripts_or_external_resources(text):
    html = render_markdown(text)
    assert not any(fragment in html for fragment in ("<script", "<img", "href=", "style="))


def test_link_has_noreferrer_attribute():
    assert 'rel="nofollow noopener noreferrer"' in render_markdown("[x](https://example.com)")
