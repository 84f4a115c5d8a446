"""`corral run`, `follow`, `logs`, `runs` and `cancel`."""

import time
from argparse import Namespace
from collections.abc import Iterable, Iterator
from decimal import Decimal
from itertools import islice

from common.web.formatting import format_duration
from corral.client.connection import Connection
from corral.client.errors import APIError, ClientError, ServerUnreachableError
from corral.client.files import read_input
from corral.client.interrupts import describe_response, format_interrupt
from corral.client.lookups import Row, fetch_agent, parse_id, resolve_project_id
from corral.client.printing import (
    format_timestamp,
    format_value,
    print_json,
    print_line,
    print_stderr,
    print_table,
    truncate_value,
    write_text,
)

EXIT_CODES = {
    "succeeded": 0,
    "failed": 1,
    "canceled": 3,
    "halted": 4,
    "timed_out": 5,
    "expired": 6,
    "skipped": 7,
}
MAX_RECONNECTIONS = 120
"""Consecutive retries at 1 s intervals: enough to survive a server restart during a run."""
SUMMARY_LENGTH = 100
SUMMARY_KEYS = (
    *("error", "command", "path", "question", "text", "stdout", "stderr", "key", "value"),
    *("seconds", "type", "event", "result", "agent"),
)
"""The keys of a request or a result that summarize it, in order of preference."""
SKIP_STEPS_EVENT_ID = "999999999"
"""A `Last-Event-ID` greater than any step position, which omits all step events."""


def start_run(api: Connection, options: Namespace) -> int:
    input = None if options.input is None else read_input(options.input)
    agent = fetch_agent(api, options.agent, options.project)
    try:
        run = api.post(f"agents/{agent['id']}/runs/", {"input": input, "subject": options.subject})
    except APIError as error:
        if not error.problem.get("run"):
            raise
        return _print_run_result(api.get(f"runs/{error.problem['run']}/"), options)
    if options.follow:
        print_stderr(f"Run {run['id']}")
        return _print_run_result(_follow_events(api, run["id"]), options)
    if options.json:
        print_json(run)
    else:
        print_line(run["id"])
    return 0


def follow_run(api: Connection, options: Namespace) -> int:
    return _print_run_result(_follow_events(api, parse_id(options.run, "a run")), options)


def print_log(api: Connection, options: Namespace) -> None:
    run_id = parse_id(options.run, "a run")
    if options.follow:
        events = _stream_events(api, run_id, SKIP_STEPS_EVENT_ID)
        chunks: Iterable[str] = (data["text"] for event, data in events if event == "log")
    else:
        chunks = [api.get(f"runs/{run_id}/")["log"]]
    for text in chunks:
        if options.json:
            print_json({"text": text})
        else:
            write_text(text)


def list_runs(api: Connection, options: Namespace) -> None:
    results = api.list(
        "runs/",
        agent=options.agent and fetch_agent(api, options.agent, options.project)["id"],
        project=resolve_project_id(api, options.project),
        status=options.status,
        subject=options.subject,
        parent=options.parent and parse_id(options.parent, "a run"),
        limit=min(options.limit, 200),
    )
    runs = list(islice(results, options.limit))
    if options.json:
        return print_json(runs)
    columns = ("agent_name", "trigger", "status", "tokens", "credits", "reason")
    return print_table(
        ["ID", "CREATED", "AGENT", "TRIGGER", "STATUS", "TOKENS", "CREDITS", "REASON"],
        [[run["id"], format_timestamp(run["created_at"]), *map(run.get, columns)] for run in runs],
    )


def cancel_run(api: Connection, options: Namespace) -> None:
    run = api.post(f"runs/{parse_id(options.run, 'a run')}/cancel/", {"reason": options.reason})
    return print_json(run) if options.json else print_line(f"Canceled run {run['id']}.")


def _follow_events(api: Connection, run_id: str) -> Row:
    """Print the events of `run_id` to stderr, and return the run when it ends."""
    for event, data in _stream_events(api, run_id):
        _print_event(event, data)
    return data


def _stream_events(api: Connection, run_id: str, last_id: str = "") -> Iterator[tuple[str, Row]]:
    """Yield each event of `run_id` once, through `end`. Reconnect if the stream is interrupted."""
    log_offset = failure_count = 0
    while True:
        try:
            for event, data in api.stream_events(
                f"runs/{run_id}/events/", last_id, log_offset=log_offset
            ):
                failure_count = 0
                if event == "error":
                    raise ClientError(data["detail"])
                last_id = str(data["position"]) if event == "step" else last_id
                log_offset = data["offset"] if event == "log" else log_offset
                yield event, data
                if event == "end":
                    return
        except (ServerUnreachableError, APIError) as error:
            failure_count += 1
            is_final = isinstance(error, APIError) and error.problem["status"] < 429
            if is_final or failure_count > MAX_RECONNECTIONS:
                raise
            if failure_count == 1:
                print_stderr(f"{error} Retrying.")
        except KeyboardInterrupt:
            print_stderr(f"\nThe run is still active. To cancel it: corral cancel {run_id}")
            raise
        time.sleep(1)


def _print_event(event: str, data: Row) -> None:
    if event == "log":
        print_stderr(data["text"].removesuffix("\n"))
    elif event == "step":
        cost = "reused" if data["reused"] else format_duration(data["duration_ms"] / 1000)
        cost += f", {data['tokens']:,} tokens" if data["tokens"] else ""
        branch = f"[{path}] " if "." in (path := data.get("call_path", "")) else ""
        summary = f"{branch}{data['name']} {_summarize_payload(data['request'])}".rstrip()
        print_stderr(f"{data['position']:>4}  {summary} ({cost})")
        if outcome := _summarize_result(data["result"] or {}):
            print_stderr(f"      {outcome}")
    elif event == "interrupt" and data["closed_at"] is None:
        print_stderr(format_interrupt(data))
    elif event == "interrupt" and data["approved"] is not None:
        print_stderr(f"{describe_response(data)} by {data['answered_by']}. {data['note']}".rstrip())
    elif event == "status" and data["status"] == "waiting":
        print_stderr(data["reason"])


def _summarize_result(result: Row) -> str:
    if result == {"waiting": True}:
        return "Files saved before the wait."
    if result.get("interrupted") is True and "error" not in result:
        return f"Interrupted. {truncate_value(result.get('output', ''), SUMMARY_LENGTH)}".rstrip()
    return ("Timed out. " if result.get("timed_out") is True else "") + _summarize_payload(result)


def _summarize_payload(payload: Row | None) -> str:
    values = (payload[name] for name in SUMMARY_KEYS if payload and payload.get(name))
    return truncate_value(next(values, ""), SUMMARY_LENGTH)


def _print_run_result(run: Row, options: Namespace) -> int:
    credits = f"{Decimal(run['credits']).normalize():,f}"
    status = run["status"].replace("_", " ").capitalize()
    if run["traceback"]:
        print_stderr(run["traceback"].rstrip())
    print_stderr(f"{status}: {run['tokens']:,} tokens, {credits} credits. {run['reason']}".rstrip())
    if options.json:
        print_json(run)
    elif run["result"] is not None:
        print_line(format_value(run["result"]))
    return EXIT_CODES[run["status"]]
