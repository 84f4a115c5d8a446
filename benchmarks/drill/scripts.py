"""Seeded generation of the drill's workload, and the expected output of each script."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from random import Random

from benchmarks.drill.program import (
    BRANCH_LOG_PATH,
    BRANCH_OPERATIONS,
    LARGE_FILE_LINES,
    Json,
    parse_script,
)

TENANT_WEIGHTS = {"default": 0.5, "limited": 0.2, "quota": 0.2, "queueing": 0.1}
AGENT_WEIGHTS = {"code": 45, "prompt": 30, "subscriber": 20, "expiring": 5}
QUEUEING_AGENT_WEIGHTS = {"serial": 85, "parent": 15}
TOOL_OPERATIONS = {
    "append": 12,
    "slow-append": 6,
    "large-write": 2,
    "shell-insert": 4,
    "write": 6,
    "create": 12,
    "start": 1,
    "call": 12,
    "gated:approve": 2,
    "gated:reject": 1,
    "ask:approve": 1,
    "ask:reject": 1,
    "sleep": 2,
    "event": 2,
    "early-event": 1,
    "event-timeout": 1,
}
STEPLESS_OPERATIONS = ("insert", "print")
CODE_OPERATIONS = {
    **TOOL_OPERATIONS,
    "model": 24,
    "insert": 14,
    "print": 12,
    "model-error": 0.3,
    "map": 8,
    "map-waits": 2,
}
FOLLOW_UP_WEIGHTS = {"": 76, "cancel": 8, "stall": 6, "fork": 8, "replay": 2}
WORKFLOW_BURST = [
    ("default", "code", ["early-event", "map", "event", "map-waits"]),
    ("default", "prompt", ["sleep", "event", "event-timeout"]),
    ("limited", "code", ["map", "map", "map"]),
    ("queueing", "parent", ["map-children", "model", "map-children"]),
    *[("queueing", "serial", [name, "append"]) for name in ("sleep", "map", "model", "call")],
]
"""The tenant, agent and operations of jobs that give even a short drill every kind of wait."""


@dataclass(frozen=True)
class TriggerSpec:
    """One trigger: an event for the "subscriber" agent, or a job for any other agent."""

    tenant: str
    agent: str
    key: str
    operations: list[str]
    follow_up: str
    """The user action on the run. "stall" cancels it during a model call."""
    fraction: float
    """A random value in [0, 1) that selects the cancel delay, fork position or subject."""


def generate_triggers(seed: int) -> Iterator[TriggerSpec]:
    rng = Random(f"orders {seed}")

    def sample_weighted(weights: dict[str, float], count: int = 1) -> list[str]:
        return rng.choices(list(weights), list(weights.values()), k=count)

    for number in itertools.count():
        [tenant], [agent], [follow_up] = (
            sample_weighted(TENANT_WEIGHTS),
            sample_weighted(AGENT_WEIGHTS),
            sample_weighted(FOLLOW_UP_WEIGHTS),
        )
        if tenant == "queueing":
            [agent] = sample_weighted(QUEUEING_AGENT_WEIGHTS)
        operations = sample_weighted(
            TOOL_OPERATIONS if agent == "prompt" else CODE_OPERATIONS, rng.randint(2, 6)
        )
        if agent == "expiring":
            operations[-1] = rng.choice(["gated:ignore", "ask:ignore"])
        elif agent == "parent":
            for index in rng.sample(range(len(operations)), rng.randint(1, 2)):
                operations[index] = "map-children"
        elif follow_up == "stall" and agent != "subscriber":
            agent, operations[1] = "code" if agent == "prompt" else agent, "stall"
        yield TriggerSpec(tenant, agent, f"job-{number}", operations, follow_up, rng.random())


def predict_result(input: Json) -> list[set[str]]:
    """Return the set of valid summaries for each operation in `input`."""
    key, operations = parse_script(input)
    lines, rows, expected = itertools.count(1), itertools.count(1), []
    for index, operation in enumerate(operations):
        if operation in ("append", "slow-append"):
            expected.append({str(next(lines))})
        elif operation.endswith("insert"):
            expected.append({str(next(rows))})
        else:
            expected.append(_predict_summaries(operation, key, f"{key}/{index}"))
    return expected


def _predict_summaries(operation: str, key: str, label: str) -> set[str]:
    """Return the valid summaries of an `operation` that does not depend on earlier ones."""
    if branches := BRANCH_OPERATIONS.get(operation):
        summaries = [
            _predict_summaries(branch, key, f"{label}/{index}")
            for index, branch in enumerate(branches)
        ]
        return set(map(",".join, itertools.product(*summaries)))
    match operation:
        case "model" | "stall":
            return {key}
        case "call" | "gated:approve":
            return {"done", "unknown"}
        case "gated:reject" | "ask:reject":
            return {"rejected"}
        case "gated:ignore" | "ask:ignore" | "model-error":
            return set()
        case "event" | "early-event":
            return {label}
        case "event-timeout":
            return {"timeout"}
        case "child":
            return {label, "error"}
    return {"done"}


def predict_rows(input: Json) -> list[str]:
    key, operations = parse_script(input)
    return [
        f"{key}/{index}"
        for index, operation in enumerate(operations)
        if operation.endswith("insert")
    ]


def predict_log(input: Json, call_count: int | None = None) -> str:
    """Return the program's full output, or its output before call number `call_count`."""
    key, operations = parse_script(input)
    if call_count is not None:
        call_indexes = [
            index
            for index, operation in enumerate(operations)
            if operation not in STEPLESS_OPERATIONS
        ]
        operations = operations[: [0, *call_indexes][call_count]]
    return "".join(
        f"{key}/{index}\n" for index, operation in enumerate(operations) if operation == "print"
    )


def predict_files(input: Json, *, is_code: bool) -> dict[str, str]:
    """Return the content of each file. The lines of `BRANCH_LOG_PATH` may be in any order."""
    key, operations = parse_script(input)
    files: dict[str, str] = {}
    for index, operation in enumerate(operations):
        label = f"{key}/{index}"
        if is_code:
            files["progress"] = files.get("progress", "") + f"{index}\n"
        if operation in ("append", "slow-append"):
            files["log"] = files.get("log", "") + f"{label}\n"
        elif operation == "write":
            files["note"] = label
        elif operation == "large-write":
            files["large-file"] = "".join(
                f"{line}\n" for line in [label, *range(1, LARGE_FILE_LINES + 1)]
            )
        for branch_index, branch in enumerate(BRANCH_OPERATIONS.get(operation, ())):
            for suffix in ("", " shell") if branch == "branch-append" else ("",):
                line = f"{label}/{branch_index}{suffix}\n"
                files[BRANCH_LOG_PATH] = files.get(BRANCH_LOG_PATH, "") + line
    return files
