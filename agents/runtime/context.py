import time
from dataclasses import dataclass, field
from typing import Any

from agents.models import Run, Step
from agents.runs.transitions import lock_run
from agents.runtime.blocked_calls import BlockedCalls
from agents.runtime.conversation import ConversationRegistry
from agents.runtime.exceptions import build_halt_error
from agents.runtime.fence import Fence
from agents.runtime.journal import Journal
from agents.runtime.run_log import RunLog
from billing.reservations import TokenCeiling
from inference import Abort, Aborted
from sandbox import Call, Sandbox, Turn, Workspace

CEILING_UNITS = {
    "max_tokens": "tokens",
    "max_tool_calls": "tool calls",
    "max_iterations": "iterations (model calls)",
}


@dataclass
class Context:
    """The per-attempt state and services that steps use."""

    run: Run
    fence: Fence
    journal: Journal
    log: RunLog
    sandbox: Sandbox
    workspace: Workspace
    abort: Abort
    deadline: float
    """The `time.monotonic()` value at which the run times out."""
    waits: BlockedCalls
    calls: dict[str, Call] = field(default_factory=dict)
    """The program's calls that have no result yet, by call path."""
    conversations: ConversationRegistry = field(default_factory=ConversationRegistry)
    inherited_approvals: list[Step] = field(default_factory=list)
    """The approvals that a fork copied, until a user has renewed them."""
    unsaved_checkpoint: bytes | None = None
    """File changes that the guest has sent, and that the next commit must store."""
    uncounted_tool_calls: int = 0
    """The read-only calls in flight, which `run.tool_calls` counts only when they commit."""

    @property
    def is_serial(self) -> bool:
        """True if the program has one pending call, so that no other step can commit before it."""
        return len(self.calls) == 1

    def receive_turn(self) -> Turn:
        if isinstance(turn := self.sandbox.receive_turn(), list):
            self.calls.update((call.path, call) for call in turn)
        return turn

    def send_result(self, step: Step, result: dict[str, Any]) -> None:
        step.result = result
        del self.calls[step.call_path]
        self.sandbox.send_result(step.call_path, result)

    def save_files(self) -> bytes | None:
        """Return the file changes since the last commit."""
        self.unsaved_checkpoint = self.unsaved_checkpoint or self.sandbox.save_files()
        return self.unsaved_checkpoint

    def save_files_early(self) -> None:
        """Save the files before a network operation, so that no save can fail after it.

        Checkpoints form a chain in commit order, so steps that overlap must save when they commit.
        """
        if self.is_serial:
            self.save_files()

    def should_keep_container(self) -> bool:
        """Return True if the next timer is imminent, and most of the time limit remains.

        A parent always suspends, because its child may need its concurrency permit.
        """
        remaining_seconds = self.deadline - time.monotonic()
        has_spare_time = remaining_seconds > max(self.run.version.time_limit_seconds / 2, 10)
        return has_spare_time and self.waits.has_imminent_timer and not self.waits.has_child

    def get_ceiling(self, name: str) -> int:
        return self.fence.account.get_ceiling(name, self.run.version)

    def describe_ceiling(self, name: str) -> str:
        if name == TokenCeiling.MONTH:
            return f"the monthly quota of {self.fence.account.quota:,} tokens"
        return f"its ceiling of {self.get_ceiling(name):,} {CEILING_UNITS[name]}"

    def enforce_ceiling(self, name: str, used: int) -> None:
        """Raise RunTerminatedError, halting the run, if `used` has reached the ceiling `name`."""
        if used >= self.get_ceiling(name):
            raise build_halt_error(name, f"The run reached {self.describe_ceiling(name)}.")

    def enforce_tool_call_ceiling(self) -> None:
        self.enforce_ceiling("max_tool_calls", self.run.tool_calls + self.uncounted_tool_calls)

    def lock_run_for_closing(self) -> Run:
        """Save the log and return the locked run.

        Call inside the fence, from a step that closes the attempt.
        """
        self.log.save_output()
        return lock_run(self.run.id)

    def sleep(self, seconds: float) -> None:
        if self.abort.wait(seconds):
            raise Aborted
