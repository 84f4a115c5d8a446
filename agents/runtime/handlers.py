"""The interface between the driver and the handlers that execute steps.

A handler is a coroutine that runs on the driver's thread. It awaits an `Operation` for anything
slow, and returns an outcome. The driver releases the database connection around each operation,
and commits each outcome.
"""

from collections.abc import Callable, Coroutine, Generator, Sequence
from dataclasses import dataclass
from typing import Any, Self

from agents.models import Step, Wait
from agents.runs.finalization import TerminalState
from agents.runtime.activity import Activity
from agents.runtime.context import Context
from agents.tools.base import Json
from billing.charges import PendingCharge
from common.db.statements import Write


@dataclass(frozen=True)
class Operation[T]:
    """A blocking call. Awaiting it returns the value of `function`, or raises its exception."""

    function: Callable[[], T]
    uses_sandbox: bool = False
    """If True, `function` runs on the driver's thread. Otherwise it may overlap other steps."""

    def __await__(self) -> Generator[Self, T, T]:
        return (yield self)


@dataclass(frozen=True)
class Completed:
    """The step has a `result`, which is journaled and sent to the program."""

    result: Json
    tool_calls: int = 0
    """The amount to add to the run's count of tool calls."""
    settlement: PendingCharge | None = None
    """The charge for a model's reply, which also counts as an iteration."""
    writes: Sequence[Write] = ()
    is_instant: bool = False
    """If True, the step has no effect or cost, so the program continues while it commits."""


@dataclass(frozen=True)
class Suspended:
    """The call is blocked. Its handler runs again, from the start, once the wait is resolved."""

    create_wait: Callable[[], Wait]
    """Runs in the fenced transaction, after `entry` is journaled."""
    entry: Step | None = None


@dataclass(frozen=True)
class Terminated:
    """The step ends the run. It is journaled with `call=None`, so that a fork repeats it."""

    terminal_state: TerminalState
    result: Json
    settlement: PendingCharge | None = None


type Outcome = Completed | Suspended | Terminated


@dataclass(frozen=True)
class Transaction:
    """An outcome that `decide` computes under the run's lock, and that commits with its writes."""

    decide: Callable[[], Outcome]
    has_finished_work: bool = False
    """If True, skip the policy check and retry through an outage, so that the work is not lost."""
    needs_admission_lock: bool = False
    """If True, take the organization's admission lock before the run's, to submit a trigger."""


type HandlerCoroutine = Coroutine[Operation[Any], Any, Outcome | Transaction]
type Handler = Callable[[Context, Step, Activity], HandlerCoroutine]
