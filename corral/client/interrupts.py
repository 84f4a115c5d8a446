"""`corral attention`, `approve` and `reject`."""

import json
from argparse import Namespace
from itertools import batched

from corral.client.commands import EXIT_ERROR
from corral.client.connection import Connection
from corral.client.errors import ClientError
from corral.client.files import read_input
from corral.client.lookups import Row, parse_id, resolve_project_id
from corral.client.printing import (
    format_timestamp,
    print_json,
    print_line,
    print_stderr,
)

RESPONSES_PER_REQUEST = 100


def list_interrupts(api: Connection, options: Namespace) -> None:
    interrupts = _fetch_open_interrupts(api, options.run, resolve_project_id(api, options.project))
    if options.json:
        return print_json(interrupts)
    return print_line(
        "\n\n".join(map(format_interrupt, interrupts)) or "No requests are awaiting your response."
    )


def answer_interrupts(api: Connection, options: Namespace) -> int:
    if bool(options.requests) == bool(options.run):
        raise ClientError("Pass either request ids or --run.")
    ids = list(dict.fromkeys(parse_id(text, "a request") for text in options.requests))
    response = _build_response(options)
    if len(ids) != 1:
        ids = ids or [row["id"] for row in _fetch_open_interrupts(api, options.run)]
        return _answer_in_bulk(api, ids, response, options)
    interrupt = api.post(f"interrupts/{ids[0]}/{options.command}/", response)
    if options.json:
        print_json(interrupt)
    else:
        print_line(f"{describe_response(interrupt)}: {_format_action(interrupt)}")
    return 0


def format_interrupt(interrupt: Row) -> str:
    response_type, details, option = interrupt["kind"], [_format_action(interrupt)], ""
    if interrupt["schema"] is not None:
        response_type = "input"
        details.append(f"Schema: {_format_json(interrupt['schema'])}")
        option = " [--value JSON]" if interrupt["has_default"] else " --value JSON"
    if interrupt["has_default"]:
        details.append(f"Default: {_format_json(interrupt['default'])}")
    heading = (
        f"{interrupt['agent_name']} is waiting for your {response_type} until "
        f"{format_timestamp(interrupt['deadline'])}:"
    )
    command = f"Answer with: corral approve {interrupt['id']}{option} (or reject)"
    return "\n".join([heading, *(f"  {line}" for line in details), command])


def describe_response(interrupt: Row) -> str:
    if interrupt["edited"]:
        return "Edited and approved"
    return "Approved" if interrupt["approved"] else "Rejected"


def _fetch_open_interrupts(
    api: Connection, run: str | None, project: str | None = None
) -> list[Row]:
    run_id = run and parse_id(run, "a run")
    return list(api.list("interrupts/", waiting_for="me", project=project, run=run_id))


def _build_response(options: Namespace) -> Row:
    response = {"note": options.note}
    for name in ("value", "arguments", "document"):
        if (argument := getattr(options, name, None)) is not None:
            response[name] = read_input(argument, f"--{name}")
    return response


def _answer_in_bulk(api: Connection, ids: list[str], response: Row, options: Namespace) -> int:
    if not ids:
        raise ClientError(f"Run {options.run} has no requests awaiting your response.")
    is_approval, results = options.command == "approve", []
    for batch in batched(ids, RESPONSES_PER_REQUEST, strict=False):
        responses = [{"id": id, "approved": is_approval, **response} for id in batch]
        results += api.post("interrupts/answer/", {"responses": responses})["results"]
    failures = [result for result in results if result["status"] != 200]
    for failure in failures:
        print_stderr(f"corral: {failure['id']}: {failure['detail']}")
    if options.json:
        print_json(results)
    else:
        verb = "Approved" if is_approval else "Rejected"
        print_line(f"{verb} {len(results) - len(failures)} of {len(results)} requests.")
    return EXIT_ERROR if failures else 0


def _format_action(interrupt: Row) -> str:
    if interrupt["tool"]:
        arguments = interrupt["edited_arguments" if interrupt["edited"] else "arguments"]
        return f"{interrupt['tool']} {_format_json(arguments)}"
    return f"Message from the agent: {_format_json(interrupt['question'])}"


def _format_json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)
