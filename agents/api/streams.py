"""Server-sent event stream for a run."""

import asyncio
import json
from collections.abc import AsyncIterator, Iterator
from contextlib import suppress
from typing import Any
from uuid import UUID

from django.core.exceptions import PermissionDenied, ValidationError
from django.db import Error as DatabaseError
from django.http import Http404, StreamingHttpResponse
from drf_spectacular.utils import OpenApiParameter, extend_schema
from rest_framework import serializers
from rest_framework.decorators import action
from rest_framework.request import Request
from rest_framework.utils.encoders import JSONEncoder

from accounts.access import require_permission
from accounts.actions.tokens import authenticate_token
from accounts.api.authentication import parse_bearer_token
from accounts.models import Permission
from agents.api.interrupts import InterruptSerializer, get_interrupt_queryset
from agents.api.journal import RunSerializer, StepSerializer
from agents.api.run_watcher import watch_run
from agents.api.runs import LARGE_STEP_FIELDS, BaseRunViewSet, get_run_queryset
from agents.models import Run, Status, StepKind
from agents.models.interrupts import OPEN_INTERRUPT_STATES
from agents.runs.interrupted_steps import list_unfinished_activities
from agents.runs.logs import read_log
from common.api.database import run_query_in_thread
from common.db.pooling import release_connection
from common.db.row_sizes import list_fitting_ids

RESUME_HEADER = "Last-Event-ID"
STEPS_PER_READ = 50
KEEPALIVE_SECONDS = 5
"""Idle interval after which the stream rechecks access and sends a keepalive comment."""

EVENT_SCHEMA = {
    "type": "object",
    "properties": {
        "event": {"enum": ["step", "status", "activity", "log", "interrupt", "end", "error"]},
        "id": {"type": "string", "description": "A step's position."},
        "data": {"type": "string", "contentMediaType": "application/json"},
    },
}


class StreamQuery(serializers.Serializer[Any]):
    log_offset = serializers.IntegerField(
        default=0, min_value=0, help_text="The `offset` of the last `log` event received."
    )


class StreamViewSet(BaseRunViewSet):
    @extend_schema(
        parameters=[
            StreamQuery,
            OpenApiParameter(
                RESUME_HEADER,
                {"type": "integer", "minimum": 0},
                OpenApiParameter.HEADER,
                description="The position of the last step received.",
            ),
        ],
        responses={(200, "text/event-stream"): EVENT_SCHEMA},
    )
    @action(["GET"], detail=True, url_path="events")
    def stream_events(self, request: Request, id: UUID) -> StreamingHttpResponse:
        """Stream each `step` once, in order, with `status`, `activity`, `log` and `interrupt`."""
        run = self.get_object()
        last_event_id = request.headers.get(RESUME_HEADER, "")
        if last_event_id and not (last_event_id.isdecimal() and len(last_event_id) < 10):
            raise ValidationError(
                {RESUME_HEADER: "Expected a step position: an integer from 0 to 999999999."}
            )
        secret = parse_bearer_token(request.headers["Authorization"])
        log_offset = self.parse_input(StreamQuery, data=request.query_params)["log_offset"]
        stream = RunEventStream(
            run.id, secret, int(last_event_id) + 1 if last_event_id else 0, log_offset
        )
        release_connection()  # Django would hold it until the stream ends.
        response = StreamingHttpResponse(stream.stream_events(), content_type="text/event-stream")
        response["X-Accel-Buffering"] = "no"
        return response


class RunEventStream:
    """Event stream of one run for one client. Tracks which events have been sent."""

    def __init__(self, run_id: UUID, secret: str, position: int, log_offset: int) -> None:
        self._run_id = run_id
        self._secret = secret
        self._position = position
        self._log_offset = log_offset
        self._sent_status: dict[str, str | None] = {}
        self._sent_activities: list[dict[str, Any]] = []
        self._open_interrupt_ids: set[UUID] = set()
        self._has_backlog = self._is_finished = False

    async def stream_events(self) -> AsyncIterator[str]:
        # A database error ends the stream. The client reconnects with `Last-Event-ID`.
        with watch_run(self._run_id) as changed, suppress(DatabaseError):
            while not self._is_finished:
                changed.clear()
                yield await run_query_in_thread(lambda: "".join(self._read_events())) or ":\n\n"
                if not self._has_backlog and not self._is_finished:
                    with suppress(TimeoutError):
                        await asyncio.wait_for(changed.wait(), KEEPALIVE_SECONDS)

    def _read_events(self) -> Iterator[str]:
        # Read the run before its steps, so that `end` is never sent before the last step.
        run = get_run_queryset().get(id=self._run_id)
        if not self._has_read_access(run):
            self._is_finished = True
            yield _format_event("error", {"detail": "This token no longer has access to the run."})
            return
        yield from self._read_closed_interrupts()
        yield from self._read_steps(run)
        if self._has_backlog:
            return
        yield from self._read_log(run)
        if not run.is_nonterminal:
            self._is_finished = True
            yield _format_event("end", RunSerializer(run).data)
            return
        yield from self._read_status(run)
        yield from self._read_open_interrupts(run)
        if run.status == Status.RUNNING:
            yield from self._read_activities(run)

    def _has_read_access(self, run: Run) -> bool:
        caller = authenticate_token(self._secret)
        with suppress(Http404, PermissionDenied):
            if caller:
                require_permission(caller, Permission.AGENT_READ, run.project)
                return True
        return False

    def _read_steps(self, run: Run) -> Iterator[str]:
        unsent_steps = run.steps.filter(position__gte=self._position).defer(
            "exchange", "checkpoint"
        )
        ids, self._has_backlog = list_fitting_ids(unsent_steps, LARGE_STEP_FIELDS, STEPS_PER_READ)
        steps = list(unsent_steps.filter(pk__in=ids))
        serializer = StepSerializer()  # Construction costs 10x as much as each use.
        for step in steps:
            is_in_progress = step.result is None and step.kind != StepKind.INTERRUPT
            if (
                is_in_progress
                and run.is_nonterminal
                and step is steps[-1]
                and not self._has_backlog
            ):
                return
            self._position = step.position + 1
            yield (
                f"id: {step.position}\n{_format_event('step', serializer.to_representation(step))}"
            )

    def _read_log(self, run: Run) -> Iterator[str]:
        if run.log_length > self._log_offset or not run.is_nonterminal:
            log = read_log(run.id)
            if text := log.render(self._log_offset):
                self._log_offset = log.length
                yield _format_event("log", {"text": text, "offset": log.length})

    def _read_open_interrupts(self, run: Run) -> Iterator[str]:
        interrupts = get_interrupt_queryset().filter(run=run, state__in=OPEN_INTERRUPT_STATES)
        for interrupt in interrupts.exclude(id__in=self._open_interrupt_ids).order_by("created_at"):
            self._open_interrupt_ids.add(interrupt.id)
            yield _format_event("interrupt", InterruptSerializer(interrupt).data)

    def _read_closed_interrupts(self) -> Iterator[str]:
        interrupts = get_interrupt_queryset().filter(id__in=self._open_interrupt_ids)
        for interrupt in interrupts.exclude(state__in=OPEN_INTERRUPT_STATES):
            self._open_interrupt_ids.remove(interrupt.id)
            yield _format_event("interrupt", InterruptSerializer(interrupt).data)

    def _read_activities(self, run: Run) -> Iterator[str]:
        sent_activities = self._sent_activities
        self._sent_activities = list_unfinished_activities(
            run.attempts.filter(ended_at=None).first()
        )
        for activity in self._sent_activities:
            del activity["position"]
            if activity not in sent_activities:
                yield _format_event("activity", activity)

    def _read_status(self, run: Run) -> Iterator[str]:
        status = {
            "status": run.status,
            "reason": run.reason,
            "waiting_for": run.waiting_for or None,
        }
        if status != self._sent_status:
            self._sent_status = status
            yield _format_event("status", status)


def _format_event(event: str, data: Any) -> str:
    return f"event: {event}\ndata: {json.dumps(data, cls=JSONEncoder)}\n\n"
