"""HTML rendering of code and output, with invisible characters escaped."""

import html

from django.utils.html import escape
from django.utils.safestring import SafeString, mark_safe
from pygments import highlight
from pygments.formatters import HtmlFormatter
from pygments.lexers import get_lexer_by_name

from common.web.formatting import escape_control_characters

MAX_HIGHLIGHTED_LENGTH = 20_000
LINE_KINDS = {"+": "added", "-": "removed", "@": "hunk"}
_LEXERS = {name: get_lexer_by_name(name, stripnl=False) for name in ("json", "python")}
_FORMATTER = HtmlFormatter[str](nowrap=True, classprefix="t-")


def render_code(text: str, language: str = "") -> SafeString:
    """Return `text` as HTML for a <pre> element. `language` is "json", "python" or empty."""
    text = escape_control_characters(text)
    if not language or len(text) > MAX_HIGHLIGHTED_LENGTH:
        return escape(text)
    return mark_safe(highlight(text, _LEXERS[language], _FORMATTER).removesuffix("\n"))


def render_diff(lines: list[str]) -> SafeString:
    """Return the diff `lines` as HTML. A template loop would take seconds for a long diff."""
    if not lines:
        return mark_safe('<p class="muted">No differences.</p>')
    marked = ((LINE_KINDS.get(line[:1], "same"), escape_control_characters(line)) for line in lines)
    spans = (f'<span class="{kind}">{html.escape(line)}</span>' for kind, line in marked)
    return mark_safe(f'<pre class="code diff" tabindex="0">{"".join(spans)}</pre>')
