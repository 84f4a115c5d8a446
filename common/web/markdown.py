"""Rendering of untrusted Markdown as HTML with no scripts or external resources."""

from collections.abc import Sequence
from typing import Any

from django.utils.html import format_html
from django.utils.safestring import SafeString, mark_safe
from markdown_it import MarkdownIt
from markdown_it.token import Token

from common.text import make_printable

MAX_MARKDOWN_LENGTH = 100_000
"""Longer text is displayed as plain text."""


def render_markdown(text: str) -> SafeString:
    text = make_printable(text)
    if len(text) > MAX_MARKDOWN_LENGTH:
        return format_html('<pre class="code">{}</pre>', text)
    return format_html('<div class="prose">{}</div>', mark_safe(_parser.render(text)))


def _render_image(renderer: Any, tokens: Sequence[Token], index: int, *_: Any) -> str:
    """Render an image as its alt text: loading it could leak data through a model-written URL."""
    return format_html('<span class="muted">[image: {}]</span>', tokens[index].content)


def _render_link(renderer: Any, tokens: Sequence[Token], index: int, *rest: Any) -> str:
    tokens[index].attrSet("rel", "nofollow noopener noreferrer")
    return str(renderer.renderToken(tokens, index, *rest))


def _render_cell(renderer: Any, tokens: Sequence[Token], index: int, *rest: Any) -> str:
    """Render a table cell, replacing the inline alignment style that CSP forbids with a class."""
    if tokens[index].attrs.pop("style", "") == "text-align:right":
        tokens[index].attrSet("class", "num")
    return str(renderer.renderToken(tokens, index, *rest))


_parser = MarkdownIt("js-default", {"maxNesting": 20})
_parser.add_render_rule("image", _render_image)
_parser.add_render_rule("link_open", _render_link)
_parser.add_render_rule("th_open", _render_cell)
_parser.add_render_rule("td_open", _render_cell)
