"""Template tags and filters for the status and timeline of a run."""

from django import template
from django.utils.html import format_html
from django.utils.safestring import SafeString

from agents.models import Run, WaitKind
from agents.web.timeline import TimelineLayout
from common.templatetags.ui import get_tone, render_badge

register = template.Library()

ICONS_BY_WAIT_KIND: dict[str, str] = {
    WaitKind.PERSON: "interrupt",
    WaitKind.CHILD: "agent",
    WaitKind.EVENT: "bolt",
}


@register.filter(name="run_tone")
def get_run_tone(run: Run) -> str:
    """Return the tone of `run.status`. Only a wait for a person has the warning tone."""
    return "info" if run.waiting_for not in ("", WaitKind.PERSON) else get_tone(run.status)


@register.simple_tag(name="run_badge")
def render_run_badge(run: Run) -> SafeString:
    return render_badge(run.status, tone=get_run_tone(run))


@register.filter(name="wait_icon")
def get_wait_icon(kind: str) -> str:
    return ICONS_BY_WAIT_KIND.get(kind, "wait")


@register.simple_tag(name="branch_label")
def render_branch_label(call_path: str) -> str:
    """Render `call_path` if it belongs to a branch of `run.map`."""
    if "." not in call_path:
        return ""
    map_path, item_index, call_index = call_path.rsplit(".", 2)
    title = f"Call {call_index} for item {item_index} of the map at {map_path}"
    return format_html('<span class="tag branch truncate" title="{}">{}</span>', title, call_path)


@register.filter(name="bar")
def get_bar_path(layout: TimelineLayout, position: int) -> str:
    return layout.bars[position]
