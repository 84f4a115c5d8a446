"""Verifies a replay's outcome after its program has consumed every recorded step."""

from agents.models import Run, Status, StepKind
from agents.runs.finalization import MAX_REASON_LENGTH, TerminalState
from agents.runtime.context import Context
from agents.runtime.exceptions import DivergenceError
from agents.runtime.playback import require_same_questions
from common.db.jsontext import dump_json
from common.text import truncate_text
from sandbox import Crashed, Finished

MATCHED = TerminalState(Status.SUCCEEDED, "matched", "The replay matches the journal.")
PROGRAM_ERROR = "program_error"


def verify_replay(context: Context, original_run: Run) -> TerminalState:
    """Return MATCHED if the replay ends like `original_run`, or raise DivergenceError.

    If `original_run` was stopped externally, the replay need only reach its pending interrupt.
    """
    has_returned = original_run.status == Status.SUCCEEDED
    trailing_steps = context.journal.consume_steps()
    if not has_returned and original_run.cause != PROGRAM_ERROR:
        if any(step.kind == StepKind.INTERRUPT for step in trailing_steps):
            context.receive_turn()
            require_same_questions(context, trailing_steps)
        return MATCHED
    expected = "a return" if has_returned else "an error"
    match context.receive_turn():
        case list():
            actual = "received another call"
        case Finished() if not has_returned:
            actual = "but the program returned"
        case Finished(result) if dump_json(result) != dump_json(original_run.result):
            actual = "received one with a different result"
        case Crashed(error) if has_returned:
            actual = f"but the program raised {error}"
        case Crashed(error) if truncate_text(error, MAX_REASON_LENGTH) != original_run.reason:
            actual = f"received a different one: {error}"
        case _:
            return MATCHED
    raise DivergenceError(context.journal.length, f"expected {expected}, {actual}")
