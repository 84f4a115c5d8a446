"""Template tags and filters for UI components. Their styles are in common/static/corral.css."""

from datetime import datetime, timedelta
from typing import Any

from django import template
from django.templatetags.static import static
from django.urls import reverse
from django.utils import timezone
from django.utils.html import format_html
from django.utils.safestring import SafeString, mark_safe

from common.text import make_printable, truncate_text
from common.web import formatting
from common.web.diffs import compare_texts
from common.web.forms import FilterForm
from common.web.highlighting import render_code, render_diff
from common.web.idempotency import render_key_input
from common.web.markdown import render_markdown
from common.web.paging import Page

register = template.Library()
register.filter("number", formatting.format_number)
register.filter("credits", formatting.format_credits)
register.filter("duration", formatting.format_duration)
register.filter("json", formatting.format_json)
register.filter("markdown", render_markdown)
register.filter("code", render_code)
register.filter("truncate_text", truncate_text)

PREVIEW_LINES, PREVIEW_LENGTH, MAX_DISPLAY_LENGTH = 14, 1500, 200_000
TONES = {
    "success": "succeeded approved fired published active matched on paid",
    "danger": "failed timed_out rejected diverged",
    "running": "running",
    "warning": "waiting pending escalated paused confirm approve",
    "halted": "halted",
    "inactive": "skipped suppressed off draft",
    "info": "queued coalesced reused",
}
_TONE_BY_STATUS = {status: tone for tone, statuses in TONES.items() for status in statuses.split()}


@register.filter(name="printable")
def format_printable(value: Any) -> str:
    return make_printable(str(value))


@register.filter
def is_text(value: Any) -> bool:
    return isinstance(value, str)


@register.filter(name="milliseconds")
def format_milliseconds(count: int) -> str:
    return formatting.format_duration(count / 1000)


@register.filter(name="tone")
def get_tone(status: str) -> str:
    return _TONE_BY_STATUS.get(status, "neutral")


@register.filter(name="timestamp")
def format_timestamp(time: datetime | None) -> str:
    """Render `time` as a date and time in the current time zone."""
    if not time:
        return formatting.EMPTY_PLACEHOLDER
    local = timezone.localtime(time)
    return _render_time_element(local, f"{local:%b} {local.day}, {local:%Y, %H:%M %Z}")


@register.filter(name="relative_time")
def format_relative_time(time: datetime | None) -> str:
    """Render `time` relative to now, with the exact timestamp as a tooltip."""
    if not time:
        return formatting.EMPTY_PLACEHOLDER
    elapsed = timezone.now() - time
    if abs(elapsed) > timedelta(days=30):
        return format_timestamp(time)
    if elapsed < timedelta():
        text = f"in {formatting.format_duration(max(1, -elapsed.total_seconds() // 1))}"
    elif elapsed < timedelta(seconds=10):
        text = "just now"
    else:
        text = f"{formatting.format_duration(elapsed, units=1)} ago"
    return _render_time_element(timezone.localtime(time), text)


@register.simple_tag(name="icon")
def render_icon(name: str) -> SafeString:
    return format_html(
        '<svg class="icon" aria-hidden="true"><use href="{}#{}"/></svg>', static("icons.svg"), name
    )


@register.simple_tag(name="badge")
def render_badge(status: str, label: str = "", tone: str = "") -> SafeString:
    """Render a badge for `status`. `tone`, a key of TONES, overrides the default tone."""
    label = label or status.replace("_", " ").capitalize()
    return format_html('<span class="badge {}">{}</span>', tone or get_tone(status), label)


@register.simple_tag(takes_context=True, name="tab")
def render_tab(context: template.Context, label: str, view: str, *arguments: Any) -> SafeString:
    url = reverse(view, args=arguments)
    current = mark_safe(' aria-current="page"') if url == context["request"].path else ""
    return format_html('<a href="{}"{}>{}</a>', url, current, label)


@register.simple_block_tag(name="empty_state")
def render_empty_state(content: SafeString, title: str, icon: str = "inbox") -> SafeString:
    return format_html(
        '<div class="empty">{}<h2>{}</h2>{}</div>', render_icon(icon), title, content
    )


@register.inclusion_tag("ui/post_button.html", takes_context=True, name="post_button")
def render_post_button(
    context: template.Context, url: str, label: str, style: str = "", confirm: str = "", **data: Any
) -> dict[str, Any]:
    """Render a button that POSTs `data` to `url`, after the `confirm` prompt if it is set."""
    return {"url": url, "label": label, "style": style, "confirm": confirm, "fields": data.items()}


register.simple_tag(render_key_input, name="idempotency_key")


@register.inclusion_tag("ui/pager.html", name="pager")
def render_pager(page: Page[Any]) -> dict[str, Any]:
    return {"page": page}


@register.inclusion_tag("ui/filters.html", name="filters")
def render_filters(form: FilterForm) -> dict[str, Any]:
    return {"form": form}


@register.inclusion_tag("ui/copyable.html", name="copyable")
def render_copyable(text: str, label: str) -> dict[str, Any]:
    return {"text": text, "label": label}


@register.inclusion_tag("ui/collapsible.html", name="collapsible")
def render_collapsible(
    value: Any, limit: int | None = MAX_DISPLAY_LENGTH, as_json: bool = False
) -> dict[str, Any]:
    """Render `value` as a collapsible block with a preview: a string as is, otherwise JSON."""
    is_plain = isinstance(value, str) and not as_json
    text = value.rstrip("\r\n") if is_plain else formatting.format_json(value)
    preview = "\n".join(text[:PREVIEW_LENGTH].split("\n")[:PREVIEW_LINES])
    return {
        "language": "" if is_plain else "json",
        "preview": preview,
        "full_text": text[:limit] if len(preview) < len(text) else "",
        "length": len(text),
        "omitted_count": len(text) - len(text[:limit]),
    }


@register.simple_tag(name="diff")
def render_text_diff(before: str, after: str) -> SafeString:
    return render_diff(compare_texts(before, after))


@register.simple_tag(name="patch")
def render_patch(text: str) -> SafeString:
    """Render the unified diff `text` with syntax highlighting."""
    return render_diff(text.removesuffix("\n").split("\n") if text else [])


def _render_time_element(local: datetime, text: str) -> SafeString:
    exact = f"{local:%Y-%m-%d %H:%M:%S %Z}"
    return format_html('<time datetime="{}" title="{}">{}</time>', local.isoformat(), exact, text)
