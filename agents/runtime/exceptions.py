"""The exceptions that stop an attempt before its program returns."""

from agents.models import Fault, Status
from agents.runs.finalization import TerminalState


class AttemptStoppedError(Exception):
    pass


class AttemptClosedError(AttemptStoppedError):
    """The attempt is closed: its run was finalized, reassigned, or suspended."""


class WorkerShutdownError(AttemptStoppedError):
    """This worker is shutting down, so the run must be requeued for another worker."""


class RunTerminatedError(AttemptStoppedError):
    def __init__(self, terminal_state: TerminalState) -> None:
        self.terminal_state = terminal_state


class PolicyBlockedError(RunTerminatedError):
    """A kill switch or a spend pause stops the run, without waiting for its steps in progress."""


def build_halt_error(cause: str, reason: str) -> RunTerminatedError:
    return RunTerminatedError(TerminalState(Status.HALTED, cause, reason))


def build_failure_error(fault: Fault, cause: str, reason: str) -> RunTerminatedError:
    return RunTerminatedError(TerminalState.from_failure(fault, cause, reason))


class DivergenceError(RunTerminatedError):
    """The program's calls or outcome differ from those recorded in its journal."""

    def __init__(self, position: int, difference: str) -> None:
        reason = (
            f"Nondeterministic replay at step {position}: {difference}. Use run.now() and "
            "run.random() for timestamps and random values, and run.map instead of threads."
        )
        super().__init__(TerminalState.from_failure(Fault.AGENT, "diverged", reason))
        self.position = position
