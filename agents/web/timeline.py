"""Loads the run page's timeline: an entry for each step, and the geometry of its bar."""

from dataclasses import dataclass
from datetime import timedelta
from typing import Any

from django.db.models import Case, F, Func, IntegerField, Q, Value, When
from django.db.models.functions import Coalesce

from agents.models import Run, Step, StepKind
from agents.models.journal import WAIT_STEP_KINDS
from agents.web.step_blocks import Block, build_blocks
from agents.web.step_summaries import get_status_badge, is_wait_start, summarize_step
from agents.web.time_scale import Interval, build_time_scale
from common.db.jsontext import JSONTextField
from common.text import truncate_text
from common.web.formatting import format_file_name
from sandbox import describe_checkpoint

MAX_INLINE_BYTES = 20_000
"""A step with a field larger than this is loaded only when the user expands it."""
MAX_FILES_SHOWN = 30
MAX_SUMMARY_LENGTH = 140
PAYLOAD_FIELDS = ("request", "result", "checkpoint")
EXIT_STATUS_PATTERN = (
    '"interrupted":true|"exit_code":-?[0-9]+(?:,"[a-z_]+":(?:true|[0-9]+|"[a-z]+"))*'
)
EXIT_STATUS_JSON = Func(
    "result", template=f"""'{{' || substring(%(expressions)s, '{EXIT_STATUS_PATTERN}') || '}}'"""
)
"""SQL expression that extracts only the exit status fields from a large `result`."""
INTERRUPT_DURATION = F("interrupt__closed_at") - F("interrupt__created_at")


@dataclass(frozen=True)
class TimelineLayout:
    """SVG path data, on an axis that is `AXIS_WIDTH` wide."""

    bars: dict[int, str]
    """By step position."""
    gaps: str
    """The idle periods that are compressed."""
    elapsed_seconds: float


@dataclass(frozen=True)
class TimelineEntry:
    step: Step
    is_fully_loaded: bool = True
    interrupt_duration: timedelta | None = None
    """How long the step's interrupt was open."""

    @property
    def is_response(self) -> bool:
        """True if the step delivers the response to a request that has its own, earlier entry."""
        step = self.step
        is_branch_result = step.call is not None and "." in step.call_path
        return (
            step.kind == StepKind.INTERRUPT
            and is_branch_result
            and self.interrupt_duration is None
            and "approved" in (step.result or {})
        )

    @property
    def is_wait(self) -> bool:
        return _is_wait(self.step.kind, self.step.name)

    @property
    def duration(self) -> timedelta | None:
        """None if the entry records only an instant, or an interrupt that is still open."""
        step = self.step
        if step.kind == StepKind.INTERRUPT and not self.is_response:
            return self.interrupt_duration
        if step.kind == StepKind.CACHE or is_wait_start(step):
            return None
        return timedelta(milliseconds=step.duration_ms)

    @property
    def summary(self) -> str:
        text = ("Response to: " if self.is_response else "") + summarize_step(self.step)
        return truncate_text(" ".join(text[:1000].split()), MAX_SUMMARY_LENGTH)

    @property
    def status_badge(self) -> tuple[str, str] | None:
        return get_status_badge(self.step)

    @property
    def blocks(self) -> list[Block]:
        return [block for block in build_blocks(self.step) if block.value not in ("", None, {}, [])]

    @property
    def file_changes(self) -> dict[str, Any]:
        changes = describe_checkpoint(bytes(self.step.checkpoint)) if self.step.checkpoint else []
        files = [(format_file_name(path), change) for path, change in changes[:MAX_FILES_SHOWN]]
        return {"files": files, "omitted_count": len(changes) - len(files)}


def list_timeline_entries(run: Run, start: int, count: int) -> list[TimelineEntry]:
    """Return up to `count` entries from `start`, omitting fields over `MAX_INLINE_BYTES`."""
    sizes = {
        f"{field_name}_size": _build_size_expression(field_name) for field_name in PAYLOAD_FIELDS
    }
    has_exit_status = Q(name="shell") | Q(call=None, kind=StepKind.MODEL, exchange=None)
    inline_fields = {
        f"inline_{field_name}": Case(
            When(then=F(field_name), **{f"{field_name}_size__lte": MAX_INLINE_BYTES}),
            *([When(has_exit_status, then=EXIT_STATUS_JSON)] if field_name == "result" else []),
            output_field=None if field_name == "checkpoint" else JSONTextField(),
        )
        for field_name in PAYLOAD_FIELDS
    }
    steps = run.steps.filter(position__gte=start, position__lt=start + count)
    entries = []
    for step in (
        steps.defer(*PAYLOAD_FIELDS, "exchange")
        .annotate(**sizes)
        .annotate(**inline_fields, interrupt_duration=INTERRUPT_DURATION)
    ):
        for field_name in PAYLOAD_FIELDS:
            setattr(step, field_name, getattr(step, f"inline_{field_name}"))
        is_fully_loaded = max(getattr(step, size) for size in sizes) <= MAX_INLINE_BYTES
        entries.append(TimelineEntry(step, is_fully_loaded, step.interrupt_duration))
    return entries


def compute_layout(run: Run, start: int, end: int) -> TimelineLayout:
    """Return the layout of the steps at positions from `start` up to, but excluding, `end`."""
    rows = run.steps.filter(position__gte=start, position__lt=end).values_list(
        "position", "kind", "name", "started_at", "duration_ms", INTERRUPT_DURATION
    )
    intervals, busy, waits = {}, list[Interval](), list[Interval]()
    for position, kind, name, started_at, duration_ms, interrupt_duration in rows:
        seconds = interrupt_duration.total_seconds() if interrupt_duration else duration_ms / 1000
        timestamp = started_at.timestamp()
        intervals[position] = Interval(timestamp, timestamp + max(seconds, 0))
        (waits if _is_wait(kind, name) else busy).append(intervals[position])
    scale = build_time_scale(busy, waits)
    bars = {
        position: _format_path(Interval(*map(scale.get_coordinate, interval)))
        for position, interval in intervals.items()
    }
    return TimelineLayout(bars, "".join(map(_format_path, scale.gaps)), scale.elapsed_seconds)


def _is_wait(kind: str, name: str) -> bool:
    return kind in WAIT_STEP_KINDS or name == "agents_call"


def _format_path(coordinates: Interval) -> str:
    return f"M{coordinates.start:.0f} 1H{coordinates.end:.0f}"


def _build_size_expression(column: str) -> Coalesce:
    return Coalesce(Func(column, function="octet_length", output_field=IntegerField()), Value(0))
