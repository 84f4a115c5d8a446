"""The code agents' program, which runs in the sandbox and executes the script in its input.

The mock model makes prompt agents issue the same calls, so one test oracle covers both.
"""

import sqlite3
from functools import partial
from typing import Any

Json = dict[str, Any]
LARGE_FILE_LINES = 50_000
DATABASE_PATH = "rows.db"
CREATE_TABLE_SQL = "PRAGMA journal_mode=wal; CREATE TABLE IF NOT EXISTS rows (label TEXT)"
INSERT_ROW_SQL = "INSERT INTO rows VALUES (?)"
COUNT_ROWS_SQL = "SELECT count(*) FROM rows"
INSERT_COMMAND = f"""python3 -S - LABEL <<'END'
import sqlite3, sys
database = sqlite3.connect({DATABASE_PATH!r}, isolation_level=None)
database.executescript({CREATE_TABLE_SQL!r})
database.execute({INSERT_ROW_SQL!r}, sys.argv[1:])
print(database.execute({COUNT_ROWS_SQL!r}).fetchone()[0])
END"""
WAIT_SECONDS = 3.5
"""Longer than the longest wait for which a run keeps its container."""
REPLY_EVENT_TYPE = "drill.replied"
BRANCH_LOG_PATH = "branches"
BRANCH_OPERATIONS = {
    "map": ["model", "call", "branch-append", "model", "call", "branch-append"],
    "map-waits": ["sleep", "model", "event", "call", "ask:approve"],
    "map-children": ["child", "child", "child"],
}
CHILD_OPERATIONS = ["model", "append", "model"]


def parse_script(input: Json) -> tuple[str, list[str]]:
    """Return the trigger's unique key and its list of operations."""
    if "slot" in input:
        return input["slot"], ["append", "create"]
    return input["key"], input["operations"]


def build_tool_call(operation: str, label: str) -> tuple[str, Json]:
    """Return the tool name and arguments for `operation`. `label` identifies its side effect."""
    action, _, response = operation.partition(":")
    append = f"echo {label} >> log"
    reply_filter = {"type": REPLY_EVENT_TYPE, "subject": label}
    return {
        "append": ("shell", {"command": f"{append}; wc -l < log"}),
        "slow-append": ("shell", {"command": f"{append}; sleep 0.5; wc -l < log"}),
        "large-write": (
            "shell",
            {"command": f"(echo {label}; seq {LARGE_FILE_LINES}) > large-file"},
        ),
        "shell-insert": ("shell", {"command": INSERT_COMMAND.replace("LABEL", label)}),
        "write": ("write_file", {"path": "note", "content": label}),
        "create": ("documents_create", {"title": label}),
        "start": (
            "agents_start",
            {"agent": "child", "input": {"key": label, "operations": ["append"]}},
        ),
        "call": ("http_open", {"label": label}),
        "gated": ("http_gated", {"label": label, "response": response}),
        "ask": ("ask_person", {"question": response}),
        "branch-append": ("shell", {"command": f"echo {label} shell >> {BRANCH_LOG_PATH}"}),
        "sleep": ("sleep", {"seconds": WAIT_SECONDS}),
        "event": ("wait_for_event", reply_filter),
        "early-event": ("wait_for_event", reply_filter | {"subject": f"early {label}"}),
        "event-timeout": (
            "wait_for_event",
            reply_filter | {"timeout_seconds": WAIT_SECONDS},
        ),
    }[action]


def summarize_result(result: Json) -> str:
    if result.get("outcome") == "unknown":
        return "unknown"
    if "error" in result:
        return str(result["error"])
    if result.get("rejected") or result.get("approved") is False:
        return "rejected"
    match result:
        case {"event": {"data": {"key": str(key)}}}:
            return key
        case {"event": None}:
            return "timeout"
    return str(result.get("stdout", "")).strip() or "done"


def execute_call(run: Any, operation: str, key: str, label: str) -> str:
    """Execute an `operation` that consists of one call, and return its summary."""
    if operation in ("model", "stall", "model-error"):
        return str(run.model(f"{operation} {key}").split()[0])
    if operation == "child":
        try:
            return str(run.call_agent("child", {"key": label, "operations": CHILD_OPERATIONS})[0])
        except run.Error:
            return "error"
    name, arguments = build_tool_call(operation, label)
    step = ("interrupt", "approval") if name == "ask_person" else ("tool", name)
    return summarize_result(run.step(*step, arguments))


def execute_branch(run: Any, key: str, label: str, item: tuple[int, str]) -> str:
    index, operation = item
    summary = execute_call(run, operation, key, f"{label}/{index}")
    with open(BRANCH_LOG_PATH, "a") as file:  # noqa: PTH123
        file.write(f"{label}/{index}\n")
    return summary


def main(run: Any) -> list[str]:
    key, operations = parse_script(run.input)
    summaries, database = [], None
    for index, operation in enumerate(operations):
        with open("progress", "a") as file:  # noqa: PTH123
            file.write(f"{index}\n")
        if operation in BRANCH_OPERATIONS:
            function = partial(execute_branch, run, key, f"{key}/{index}")
            summaries.append(",".join(run.map(function, enumerate(BRANCH_OPERATIONS[operation]))))
            continue
        if operation == "print":
            print(f"{key}/{index}")
            summaries.append("done")
            continue
        if operation == "insert":
            # The connection stays open across later steps, commands and resumptions.
            database = database or sqlite3.connect(DATABASE_PATH, isolation_level=None)
            database.executescript(CREATE_TABLE_SQL)
            database.execute(INSERT_ROW_SQL, [f"{key}/{index}"])
            summaries.append(str(database.execute(COUNT_ROWS_SQL).fetchone()[0]))
            continue
        summaries.append(execute_call(run, operation, key, f"{key}/{index}"))
    return summaries
