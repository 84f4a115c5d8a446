"""Run detail, polling and action views."""

from typing import Any
from urllib.parse import urlencode
from uuid import UUID
from zlib import crc32

from django.db.models import Max
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.views.decorators.http import require_POST, require_safe

from accounts.access import get_permissions
from accounts.models import Permission
from accounts.web.callers import get_caller
from agents.models import AgentVersion, Decision, Run, Status
from agents.models.runs import IN_QUEUE_STATES, LARGE_RUN_FIELDS
from agents.runs.finalization import cancel_run
from agents.runs.forks import fork_run, replay_run
from agents.runs.interrupted_steps import list_unfinished_activities
from agents.runs.logs import read_log
from agents.runs.open_waits import OpenWait, list_open_waits
from agents.runs.queue_status import get_queue_status
from agents.runs.removals import describe_removal
from agents.runtime.journal import MAX_STEPS
from agents.web.agents import redirect_to_fired_run
from agents.web.attention import build_open_requests_context
from agents.web.decisions import build_skipped_triggers_context
from agents.web.explanations import get_status_explanation, list_resolution_links
from agents.web.loading import load_run
from agents.web.run_tree import build_tree_context
from agents.web.timeline import TimelineEntry, compute_layout, list_timeline_entries
from billing.models import UsageRecord
from common.web.error_handling import redirect_back
from common.web.forms import parse_optional_integer
from common.web.idempotency import run_once
from common.web.middleware import is_htmx_request
from common.web.paging import paginate

STEPS_PER_PAGE = 100
MAX_LIVE_STEPS = 300
"""When a live page reaches this many steps, it is rendered again with only the latest steps."""
MAX_EXPANDED_STEPS = 2
TRIGGERS_PER_PAGE = 10
END_POSITION = MAX_STEPS * 2
"""A position past the end of any journal."""


@require_safe
def show_run(request: HttpRequest, id: UUID) -> HttpResponse:
    run = load_run(request, id, Permission.AGENT_READ)
    return _render_run(request, run, parse_optional_integer(request.GET, "from"))


@require_safe
def poll_run(request: HttpRequest, id: UUID) -> HttpResponse:
    """Return the steps added since the last poll.

    Return the full page instead if the run's state changed or the page has `MAX_LIVE_STEPS` steps.
    """
    run = load_run(request, id, Permission.AGENT_READ)
    start, after = (
        parse_optional_integer(request.GET, "from") or 0,
        parse_optional_integer(request.GET, "after"),
    )
    replay = _get_latest_replay(run)
    if after is not None and after - start >= MAX_LIVE_STEPS:
        response = _render_run(request, run, END_POSITION)
    elif request.GET.get("state") != _build_state_key(run, replay):
        response = _render_run(request, run, start if after is None else END_POSITION)
    else:
        return _render_updates(request, run, replay, start, after)
    response["HX-Retarget"] = response["HX-Reselect"] = "main"
    return response


@require_safe
def show_step(request: HttpRequest, id: UUID, position: int) -> HttpResponse:
    run = load_run(request, id, Permission.AGENT_READ)
    if run.journal_removed_at:
        return redirect("run", id)
    entry = TimelineEntry(get_object_or_404(run.steps.defer("exchange"), position=position))
    template = "agents/step_body.html" if is_htmx_request(request) else "agents/step.html"
    return render(request, template, _build_run_context(request, run) | {"entry": entry})


@require_POST
def cancel_run_view(request: HttpRequest, id: UUID) -> HttpResponse:
    cancel_run(load_run(request, id, Permission.AGENT_WRITE), actor=get_caller(request).actor)
    return redirect_back(request, f"/runs/{id}/")


@require_POST
def replay_run_view(request: HttpRequest, id: UUID) -> HttpResponse:
    run_once(request, replay_run, load_run(request, id, Permission.AGENT_WRITE))
    return redirect("run", id)


@require_POST
def fork_run_view(request: HttpRequest, id: UUID) -> HttpResponse:
    """Fork the run at the posted `position`. Without `position`, continue the run."""
    run = load_run(request, id, Permission.AGENT_WRITE)
    position = parse_optional_integer(request.POST, "position")
    return redirect_to_fired_run(
        run_once(request, fork_run, run, position, actor=get_caller(request).actor)
    )


def count_steps(run: Run) -> int:
    return int(run.steps.aggregate(last=Max("position", default=-1))["last"]) + 1


def _render_updates(
    request: HttpRequest, run: Run, replay: Run | None, start: int, after: int | None
) -> HttpResponse:
    """Render the steps from `after`, and the parts of the page that differ from the request's."""
    entries = [] if after is None else list_timeline_entries(run, after, STEPS_PER_PAGE)
    end = None if after is None else after + len(entries)
    context = _build_run_context(request, run) | _build_polling_context(run, replay, start, end)
    if entries and end:
        # A new step can move every bar, because it may have started before the earlier ones.
        layout = compute_layout(run, min(start, entries[0].step.position), end)
        context |= {"entries": entries, "layout": layout}
    if run.queue_state in IN_QUEUE_STATES:
        context |= _build_explanation_context(run)
    if run.log_length != parse_optional_integer(request.GET, "log"):
        context["log"] = read_log(run.id).render()
    waits_key = _build_waits_key(context.get("waits", []))
    context["has_changed_waits"] = request.GET.get("waits") != waits_key
    return render(request, "agents/run_updates.html", context)


def _render_run(request: HttpRequest, run: Run, start: int | None) -> HttpResponse:
    run.refresh_from_db(fields=[name for name in LARGE_RUN_FIELDS if name != "checkpoint"])
    step_count, replay = count_steps(run), _get_latest_replay(run)
    last_page_start = max(0, step_count - STEPS_PER_PAGE)
    if start is None or start >= step_count:
        start = last_page_start if run.is_nonterminal or start else 0
    entries = list_timeline_entries(run, start, STEPS_PER_PAGE)
    end = start + len(entries)
    context: dict[str, Any] = {
        **_build_explanation_context(run),
        "version_number": AgentVersion.objects.values_list("number", flat=True).get(
            id=run.version_id
        ),
        "can_continue": not run.is_nonterminal
        and run.status not in (Status.SUCCEEDED, Status.SKIPPED),
        **build_open_requests_context(run),
        "triggers": paginate(
            request,
            Decision.objects.defer("input"),
            "created_at",
            filters={"run": [run.id]},
            size=TRIGGERS_PER_PAGE,
        ),
        "forks": run.forks.defer(*LARGE_RUN_FIELDS).order_by("-created_at")[:TRIGGERS_PER_PAGE],
        "usage": UsageRecord.objects.select_related("attributed_to").filter(run_id=run.id).first(),
        "replay": replay,
        "is_expanded": step_count <= MAX_EXPANDED_STEPS and not run.is_nonterminal,
        "step_range": {
            "start": start,
            "last": end - 1,
            "total": step_count,
            "previous_start": max(0, start - STEPS_PER_PAGE),
            "next_start": end if end < step_count else None,
            "last_page_start": last_page_start,
        },
    }
    context |= {"entries": entries, "layout": compute_layout(run, start, end)}
    context |= _build_run_context(request, run) | build_tree_context(run)
    context |= _build_polling_context(run, replay, start, end if end >= step_count else None)
    if run.status == Status.SKIPPED:
        context |= build_skipped_triggers_context(request, run)
    context["resolution_links"] = list_resolution_links(run, context["permissions"])
    return render(request, "agents/run.html", context)


def _build_run_context(request: HttpRequest, run: Run) -> dict[str, Any]:
    permissions = get_permissions(get_caller(request), run.project)
    can_write = Permission.AGENT_WRITE in permissions
    return {
        "run": run,
        "permissions": permissions,
        "can_write": can_write,
        "removal_notice": describe_removal(run),
    }


def _build_explanation_context(run: Run) -> dict[str, Any]:
    queue_status = get_queue_status(run)
    return {
        "explanation": get_status_explanation(run, queue_status),
        "reason": queue_status.reason if queue_status else run.reason,
    }


def _build_polling_context(
    run: Run, replay: Run | None, start: int, end: int | None
) -> dict[str, Any]:
    """Return the context with the polling query string, the steps in progress and the waits.

    `end` is None on a page that does not include the last step.
    """
    if not run.is_nonterminal and not (replay and replay.is_nonterminal):
        return {}
    query = {
        "state": _build_state_key(run, replay),
        "from": start,
        "after": "" if end is None else end,
    }
    waits = list_open_waits(run)
    query |= {"log": run.log_length, "waits": _build_waits_key(waits)}
    is_showing_progress = run.status == Status.RUNNING and end is not None
    attempt = run.attempts.filter(ended_at=None).first() if is_showing_progress else None
    return {
        "poll_query": urlencode(query),
        "activities": list_unfinished_activities(attempt),
        "waits": waits,
    }


def _get_latest_replay(run: Run) -> Run | None:
    replays = Run.with_replays.filter(replay_of=run).defer(*LARGE_RUN_FIELDS)
    return replays.order_by("created_at").last()


def _build_waits_key(waits: list[OpenWait]) -> str:
    return str(crc32(b"".join(wait.id.bytes for wait in waits)))


def _build_state_key(run: Run, replay: Run | None) -> str:
    status = "in_queue" if run.is_nonterminal and run.queue_state in IN_QUEUE_STATES else run.status
    tree_suffix = ".tree" if run.is_in_tree else ""
    return f"{status}.{run.attempt_count}.{replay.is_nonterminal if replay else ''}{tree_suffix}"
