"""Checks of each run's terminal state, result, files and log."""

import json
import sqlite3
import tempfile
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

from agents.models import AttemptOutcome, Run, Status
from agents.runs.attempts import MAX_CONSECUTIVE_CRASHES
from agents.runs.files import open_workspace
from agents.runtime.model_steps import MAX_MODEL_ATTEMPTS
from benchmarks.drill.checks.evidence import DrillRecords, list_own_steps
from benchmarks.drill.program import BRANCH_LOG_PATH, DATABASE_PATH, parse_script
from benchmarks.drill.scripts import predict_files, predict_log, predict_result, predict_rows
from billing.models.plans import RUN_CEILINGS

CRASH_OUTCOMES = (AttemptOutcome.CRASHED, AttemptOutcome.LOST)


def check_terminal_states(records: DrillRecords) -> Iterator[str]:
    """Check that each run has an expected terminal status, and no step after it finished."""
    canceled = {api_call.subject for api_call in records.api_calls if api_call.kind == "cancel"}
    for run in records.runs:
        if not _has_expected_status(run, records, canceled):
            yield f"Run {run.id} is {run.status}: {run.reason}"
        steps = run.steps.all()
        if [step.position for step in steps] != list(range(len(steps))):
            yield f"Run {run.id} has a gap in its journal."
        if run.finished_at and any(step.started_at > run.finished_at for step in steps):
            yield f"Run {run.id} started a step after it had ended."


def _has_expected_status(run: Run, records: DrillRecords, canceled: set[str]) -> bool:
    key, operations = parse_script(run.input)
    tenant = records.tenants[run.organization_id].name
    match run.status, run.cause:
        case Status.SUCCEEDED, _:
            return True
        case Status.CANCELED, _:
            return str(run.id) in canceled or run.parent_id is not None  # See `check_child_runs`.
        case Status.EXPIRED, "unanswered":
            return operations[-1].endswith(":ignore")
        case Status.HALTED, "monthly_token_quota":
            return tenant == "quota"
        case Status.HALTED, "max_tokens" if tenant == "queueing":
            return run.parent_id is not None or "map-children" in operations
        case Status.HALTED, cause:
            return tenant == "limited" and cause in RUN_CEILINGS
        case Status.FAILED, "model_error":
            failures = sum(call.failed for call in records.model.served[key])
            return "model-error" in operations or failures >= MAX_MODEL_ATTEMPTS
        case Status.FAILED, "crashes":
            return (
                sum(attempt.outcome in CRASH_OUTCOMES for attempt in run.attempts.all())
                >= MAX_CONSECUTIVE_CRASHES
            )
    return False


def check_results(records: DrillRecords) -> Iterator[str]:
    """Check that each successful run has the expected result, files and SQLite rows."""
    succeeded = [r for r in records.runs if r.status == Status.SUCCEEDED and not r.replay_of_id]
    if not succeeded:
        yield "No run succeeded."
    for run in succeeded:
        is_code = bool(run.version.code)
        result, expected = (
            run.result if is_code else json.loads(run.result),
            predict_result(run.input),
        )
        if len(result) != len(expected) or not all(
            map(set.__contains__, expected, result, strict=True)
        ):
            yield f"Run {run.id} returned {result} for {run.input}."
        workspace = open_workspace(run)
        contents = {path: b"".join(workspace.read(path)) for path in workspace.nodes}
        database_paths = [path for path in contents if path.startswith(DATABASE_PATH)]
        rows = _read_rows({path: contents.pop(path) for path in database_paths})
        if rows != predict_rows(run.input):
            yield f"Run {run.id} has the rows {rows} in {DATABASE_PATH}, for {run.input}."
        files = {path: content.decode() for path, content in contents.items()}
        expected_files = predict_files(run.input, is_code=is_code)
        for each in (files, expected_files):
            each[BRANCH_LOG_PATH] = "\n".join(sorted(each.get(BRANCH_LOG_PATH, "").splitlines()))
        for path in sorted(files.keys() | expected_files.keys()):
            if files.get(path) != expected_files.get(path):
                yield f"Run {run.id} has {files.get(path)!r:.100} in {path}, for {run.input}."


def check_logs(records: DrillRecords) -> Iterator[str]:
    """Check that each log has its program's output once, at least up to the last recorded call."""
    for run in records.runs:
        if run.replay_of_id or not run.version.code:
            continue
        minimum = full_log = predict_log(run.input)
        if run.status != Status.SUCCEEDED:
            calls = [step.call for step in run.steps.all() if step.call is not None]
            call_count = max(calls, default=-1) + 1
            # A fork that finishes before executing a new step may have an empty log.
            has_own_call = any(step.call is not None for step in list_own_steps(run))
            minimum = predict_log(run.input, call_count if has_own_call else 0)
        if not (run.log.startswith(minimum) and full_log.startswith(run.log)):
            yield f"Run {run.id} is {run.status} with the log {run.log!r}, for {run.input}."


def _read_rows(database_files: dict[str, bytes]) -> list[str] | str:
    """Open a copy of a database and its WAL files. Return its labels, or SQLite's error."""
    if not database_files:
        return []
    with tempfile.TemporaryDirectory() as directory:
        for path, content in database_files.items():
            Path(directory, path).write_bytes(content)
        with closing(sqlite3.connect(Path(directory, DATABASE_PATH))) as database:
            try:
                return [label for (label,) in database.execute("SELECT label FROM rows")]
            except sqlite3.Error as error:
                return repr(error)
