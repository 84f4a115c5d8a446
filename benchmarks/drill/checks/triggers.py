"""Checks that compare API responses with the database records."""

from collections import Counter, defaultdict
from collections.abc import Iterator

from agents.models import Decision, Outcome, Schedule, TriggerKind
from benchmarks.drill.checks.evidence import DrillRecords
from benchmarks.drill.program import REPLY_EVENT_TYPE
from content.models import EventSource

EXPECTED_STATUS_CODES = {
    "job": (202, 429),
    "event": (202,),
    "reply": (202,),
    "fork": (202, 429),
    "replay": (202, 429),
    "cancel": (200, 409),
    "approve": (200, 409),
    "reject": (200, 409),
}


def check_responses(records: DrillRecords) -> Iterator[str]:
    """Check that the API returned only documented statuses and that each success persisted."""
    yield from records.traffic.server_errors
    statuses = {str(run.id): run.status for run in records.runs}
    interrupt_responses = {
        str(interrupt.id): {True: "approve", False: "reject", None: ""}[interrupt.approved]
        for run in records.runs
        for interrupt in run.interrupts.all()
    }
    for api_call in records.api_calls:
        status, description = (
            api_call.response.status_code,
            f"The {api_call.kind} of {api_call.subject}",
        )
        if status not in EXPECTED_STATUS_CODES[api_call.kind]:
            yield f"{description} got {status}: {api_call.response.text}"
        elif (
            status == 202
            and api_call.kind not in ("event", "reply")
            and api_call.response.json()["id"] not in statuses
        ):
            yield f"{description} was accepted, but its run does not exist."
        elif status == 200:
            current_state = (
                statuses[api_call.subject]
                if api_call.kind == "cancel"
                else interrupt_responses[api_call.subject]
            )
            if not current_state.startswith(api_call.kind):
                yield f"{description} was accepted, but was not persisted."


def check_decisions(records: DrillRecords) -> Iterator[str]:
    """Check that each accepted trigger has one decision and that one decision fired each run."""
    decisions_by_trigger = defaultdict[tuple[str, str], list[Decision]](list)
    for decision in records.decisions:
        if decision.trigger in (TriggerKind.JOB, TriggerKind.EVENT, TriggerKind.FORK):
            subject = decision.input["run" if decision.trigger == TriggerKind.FORK else "key"]
            decisions_by_trigger[decision.trigger, subject].append(decision)
    for api_call in records.api_calls:
        if api_call.kind in ("job", "event", "fork"):
            decisions = decisions_by_trigger.pop((api_call.kind, api_call.subject), [])
            accepted_count = sum(decision.outcome != Outcome.SUPPRESSED for decision in decisions)
            if api_call.kind == "event":
                is_valid = len(decisions) == 1
            else:
                # A rejection does not store the idempotency key, so a retry creates another
                # decision.
                is_valid = 1 <= len(decisions) <= api_call.attempt_count
                is_valid &= accepted_count == (api_call.response.status_code == 202)
            if not is_valid:
                outcomes = [decision.outcome for decision in decisions]
                yield f"The {api_call.kind} of {api_call.subject} has the decisions {outcomes}."
    yield from (
        f"No client sent the {kind} of {subject}." for kind, subject in decisions_by_trigger
    )

    by_event = Counter(decision.event_id for decision in records.decisions)
    for event in records.events:
        has_subscriber = event.source != EventSource.CONTENT and event.type != REPLY_EVENT_TYPE
        if has_subscriber and by_event[event.id] != 1:
            yield f"Event {event.id} has {by_event[event.id]} decisions."

    undecided = set(records.traffic.fire_times) - {
        decision.fire_time for decision in records.decisions
    }
    if len(undecided) > Schedule.objects.get().missed_count:
        yield f"{len(undecided)} fire times have no decision, and not all are counted as missed."

    fired = Counter(
        decision.run_id for decision in records.decisions if decision.outcome == Outcome.FIRED
    )
    for run in records.runs:
        if not run.replay_of_id and fired[run.id] != 1:
            yield f"Run {run.id} was fired by {fired[run.id]} decisions."
