"""Appends one attempt's output to its run's log."""

from agents.models import Run
from agents.runs.logs import LogSnapshot, read_log, save_logs
from common.text import make_printable
from sandbox import Excerpt, Sandbox


class RunLog:
    """A run's log, deduplicated across attempts.

    A resumed program repeats its earlier output. `run.logged_call_count` is the number of calls for
    which the log is complete, and output that precedes one of those calls is dropped. The calls
    that concurrent branches send in one turn count as one. Only the attempt's thread appends.
    """

    def __init__(self, run: Run, sandbox: Sandbox) -> None:
        self._run = run
        self._sandbox = sandbox
        excerpt = read_log(run.id) if run.log_length else Excerpt()
        self._saved = LogSnapshot(run.id, run.attempt_count, excerpt, run.logged_call_count)
        # Each is paired with the index of the call that its last output precedes.
        self._logged = excerpt, run.logged_call_count - 1
        self._dropped = Excerpt(), -1

    def append(self, output: Excerpt) -> None:
        text, call_index = make_printable(output.text), self._sandbox.turn_count
        if call_index >= self._run.logged_call_count:
            self._logged = self._logged[0].append(text, output.length), call_index
        else:
            dropped = self._dropped[0] if self._dropped[1] == call_index else Excerpt()
            self._dropped = dropped.append(text, output.length), call_index

    def keep_diverged_output(self) -> None:
        """Log what the program printed just before it diverged, if that is new."""
        (logged, call_index), dropped = self._logged, self._dropped[0]
        if dropped.text not in logged.text:
            self._logged = logged.append(*dropped), call_index

    def get_unsaved_snapshot(self) -> LogSnapshot | None:
        # Read first: all output that precedes these calls has been appended by then.
        call_count = max(self._sandbox.turn_count, self._run.logged_call_count)
        excerpt, call_index = self._logged
        snapshot = self._saved._replace(excerpt=excerpt, call_count=min(call_count, call_index + 1))
        return None if snapshot == self._saved or self._run.replay_of_id else snapshot

    def mark_saved(self, snapshot: LogSnapshot) -> None:
        self._saved = snapshot

    def save_output(self) -> None:
        """Save any unsaved output. The caller must hold the run's row lock."""
        if snapshot := self.get_unsaved_snapshot():
            save_logs([snapshot])
