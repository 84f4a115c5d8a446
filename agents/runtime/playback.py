"""Feeds a program the results that its journal has recorded.

Start, resume, fork and replay all run the program from the beginning, and deliver the recorded
results in commit order until the journal is exhausted.
"""

from agents.models import Step, StepKind
from agents.runs.started_calls import UNKNOWN_OUTCOME
from agents.runtime.context import Context
from agents.runtime.exceptions import DivergenceError
from agents.runtime.journal import compute_call_digest
from common.text import truncate_text
from sandbox import Crashed, Finished, Turn

MAX_PIPELINED_BYTES = 64 * 2**10
"""Limits the results sent ahead of their calls, which the sandbox buffers in memory."""


def replay_recorded_steps(context: Context) -> None:
    """Replay every call that has a recorded result.

    Results are pipelined ahead of their calls, so that the program never waits. A program that
    diverges receives wrong results, but is stopped before it can execute a new step.
    """
    while recorded_steps := _send_recorded_results(context):
        for recorded_step in recorded_steps:
            _require_matching_call(context, recorded_step, context.receive_turn())


def receive_first_new_turn(context: Context) -> Turn:
    """Return the turn after the last recorded result, and restore the files saved after that."""
    turn = context.receive_turn()
    require_same_questions(context, _advance_journal(context))
    return turn


def require_same_questions(context: Context, trailing_steps: list[Step]) -> None:
    """Raise DivergenceError unless each interrupt in `trailing_steps` is for a pending call."""
    interrupt_steps = [step for step in trailing_steps if step.kind == StepKind.INTERRUPT]
    digests = set(map(compute_call_digest, context.calls.values())) if interrupt_steps else set()
    for step in interrupt_steps:
        if step.digest not in digests:
            raise DivergenceError(step.position, "expected the call that a user was asked about")


def _send_recorded_results(context: Context) -> list[Step]:
    journal, recorded_steps = context.journal, []
    size_limit = journal.size + MAX_PIPELINED_BYTES
    while journal.size < size_limit and (recorded_step := journal.peek_completed_call()):
        _advance_journal(context)
        context.conversations.record_turn(recorded_step)
        if _is_inherited_approval(context, recorded_step):
            context.inherited_approvals.append(recorded_step)
        context.sandbox.send_result(recorded_step.get_call_path(), recorded_step.result)
        recorded_steps.append(recorded_step)
    return recorded_steps


def _advance_journal(context: Context) -> list[Step]:
    """Advance the journal, restore the consumed steps' checkpoints, and return those steps."""
    steps = context.journal.consume_steps()
    for step in steps:
        # An interrupted command has no checkpoint, not even of the program's earlier writes.
        was_saved = step.call is not None and (step.result or {}).get("outcome") != UNKNOWN_OUTCOME
        if step.checkpoint or was_saved:
            context.sandbox.restore_files(bytes(step.checkpoint or b"") or None, step.started_at)
    return steps


def _is_inherited_approval(context: Context, step: Step) -> bool:
    fork_position = context.run.fork_position
    is_copy = fork_position is not None and step.position <= fork_position
    return is_copy and step.kind == StepKind.INTERRUPT and step.result.get("approved") is True


def _require_matching_call(context: Context, recorded_step: Step, turn: Turn) -> None:
    path = recorded_step.get_call_path()
    if isinstance(turn, Finished):
        actual = "but the program returned"
    elif isinstance(turn, Crashed):
        actual = f"but the program raised {turn.error}"
    elif not (call := context.calls.pop(path, None)):
        actual = f"but the program made no call at path {path}"
    elif compute_call_digest(call) == recorded_step.digest:
        return
    elif call.name == recorded_step.name:
        actual = "received it with different arguments"
    else:
        actual = f"received `{truncate_text(call.name, 80)}`"
    raise DivergenceError(recorded_step.position, f"expected `{recorded_step.name}`, {actual}")
