"""Executes an agent's source, and builds the message that reports its outcome."""

import linecache
import os
import sys
import traceback
from types import ModuleType
from typing import Any

from . import wire
from .run import Error, Run

FILENAME = "agent.py"
MODULE_DIRECTORY = f"{wire.HOME}/.corral"
MAX_ERROR_LENGTH = 1000
MAX_TRACEBACK_LENGTH = 20_000


class InvalidProgramError(Exception):
    """The program has no `main` function, or `main` returned an invalid result."""


def run_program(source: str, run: Run) -> wire.Message:
    """Execute `source` and return a "finished" or "crashed" message."""
    try:
        outcome = {"type": "finished", "result": _call_main(source, run)}
        _check_result(outcome)
    except InvalidProgramError as error:
        return {"type": "crashed", "error": str(error)[:MAX_ERROR_LENGTH], "traceback": ""}
    except BaseException as error:
        return {"type": "crashed", **_describe_error(error)}
    return outcome


def _call_main(source: str, run: Run) -> Any:
    linecache.cache[FILENAME] = (
        len(source),
        None,
        [f"{line}\n" for line in source.split("\n")],
        FILENAME,
    )
    module = sys.modules["agent"] = ModuleType("agent")
    code = compile(source.removeprefix("\ufeff"), FILENAME, "exec", dont_inherit=True)
    _write_module(source)
    exec(code, vars(module))
    main = vars(module).get("main")
    if not callable(main):
        raise InvalidProgramError(
            "The program has no main function. Define it with: def main(run):"
        )
    return main(run)


def _write_module(source: str) -> None:
    """`multiprocessing` imports the program in each child, unless its start method is `fork`."""
    os.makedirs(MODULE_DIRECTORY, exist_ok=True)
    with open(f"{MODULE_DIRECTORY}/{FILENAME}", "wb") as file:
        file.write(source.encode())


def _check_result(outcome: wire.Message) -> None:
    try:
        if (size := wire.measure_json(outcome["result"])) > wire.MAX_RESULT_BYTES:
            raise InvalidProgramError(
                f"The result of main is {size:,} bytes, over the limit of 1 MB. "
                "Write large output to a file in the workspace."
            )
        wire.check_nesting(wire.encode_message(outcome))
    except (TypeError, ValueError, RecursionError) as error:
        raise InvalidProgramError(f"The result of main is not JSON: {error}") from None


def _describe_error(error: BaseException) -> wire.Message:
    report = traceback.TracebackException.from_exception(error)
    reports = [report]
    while reports:
        current_report = reports.pop()
        current_report.stack[:] = [
            frame for frame in current_report.stack if _is_agent_file(frame.filename)
        ]
        linked = (
            current_report.__cause__,
            current_report.__context__,
            *(getattr(current_report, "exceptions", None) or ()),
        )
        reports += filter(None, linked)
    if isinstance(error, SystemExit):
        summary = f"The program called sys.exit({report}). Return from main instead."
    elif isinstance(error, SyntaxError) and error.lineno:
        summary = f"{type(error).__name__}: {error.msg} (line {error.lineno})"
    else:
        name = "run.Error" if type(error) is Error else type(error).__name__
        summary = f"{name}: {report}".removesuffix(": ")
    text = "".join(report.format()).replace(f"{Error.__module__}.Error", "run.Error")
    if len(text) > MAX_TRACEBACK_LENGTH:
        half = MAX_TRACEBACK_LENGTH // 2 - 10
        text = f"{text[:half]}\n[...]\n{text[-half:]}"
    return {"error": summary[:MAX_ERROR_LENGTH], "traceback": text}


def _is_agent_file(filename: str) -> bool:
    return filename == FILENAME or filename.startswith(wire.WORKSPACE + "/")
