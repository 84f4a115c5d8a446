"""An attempt's cursor over the journal: it replays recorded steps and appends new ones."""

import hashlib
import json
from collections import deque
from collections.abc import Callable

from agents import queries
from agents.models import Fault, Run, Step, StepKind
from agents.runs.interrupted_steps import measure_duration_ms
from agents.runtime.exceptions import RunTerminatedError, build_failure_error
from agents.runtime.fence import COUNTER_FIELDS, Fence
from billing.models import Charge
from common.db.jsontext import dump_json
from common.db.pooling import release_connection
from common.db.statements import Write, build_insert
from common.text import truncate_text
from sandbox import Call

MAX_STEPS = 100_000
MAX_BYTES = 256 * 1024 * 1024
BATCH_SIZE = 200
KINDS = frozenset(StepKind.values)


def compute_call_digest(call: Call) -> str:
    """Return the SHA-256 of `call`'s kind, name and request. It is stored, so never change it."""
    text = json.dumps([call.kind, call.name, call.request], sort_keys=True, separators=(",", ":"))
    return hashlib.sha256(text.encode()).hexdigest()


class Journal:
    def __init__(self, run: Run, fence: Fence) -> None:
        self.length = 0
        """The number of steps consumed or appended."""
        self.size = 0
        """The total size of those steps, in bytes."""
        self._run = run
        self._fence = fence
        self._buffer: deque[Step] = deque()
        self._loaded_count = 0
        self._is_fully_loaded = run.attempt_count == 1 and run.origin_id is None

    def peek_completed_call(self) -> Step | None:
        """Return the next recorded step that has a call and a result, without consuming it."""
        while True:
            for step in self._buffer:
                if step.call is not None and step.result is not None:
                    return step
            if self._is_fully_loaded:
                return None
            self._load_next_batch()

    def consume_steps(self) -> list[Step]:
        """Consume and return the steps through the next completed call, or all remaining steps."""
        completed_step = self.peek_completed_call()
        consumed_steps: list[Step] = []
        while self._buffer and not (consumed_steps and consumed_steps[-1] is completed_step):
            consumed_steps.append(self._buffer.popleft())
            self._count_step(consumed_steps[-1])
        return consumed_steps

    def check_capacity(self) -> RunTerminatedError | None:
        """Return the error that fails the run if the journal is full."""
        if self.length >= MAX_STEPS:
            limit = f"{MAX_STEPS:,} steps"
        elif self.size >= MAX_BYTES:
            limit = f"{MAX_BYTES >> 20} MB"
        else:
            return None
        reason = f"The run's journal reached the limit of {limit}."
        return build_failure_error(Fault.AGENT, "journal_full", reason)

    def build_step(self, call: Call) -> Step:
        """Return an unsaved step for `call`. Its position grows if other steps commit first."""
        return Step(
            run_id=self._run.id,
            position=self.length,
            call=int(call.path.partition(".")[0]),
            call_path=call.path,
            kind=call.kind if call.kind in KINDS else StepKind.TOOL,
            name=truncate_text(call.name, 200),
            digest=compute_call_digest(call),
            request=call.request,
        )

    def add_charge(self, step: Step, charge: Charge) -> None:
        for record in (step, self._run):
            record.tokens += charge.tokens
            record.credits += charge.credits

    def append(self, step: Step, *writes: Write) -> None:
        """Insert `step` and execute `writes` in one statement, which needs no transaction."""
        self._run.crash_count = 0
        self._fence.write_counters(*writes, _build_step_insert(step))
        self._count_step(step)

    def append_if_allowed(self, step: Step) -> None:
        """Insert an instantaneous, unbilled `step`, if the policy check passes."""
        if not self._run.crash_count and self._fence.write_if_unchanged(_build_step_insert(step)):
            self._count_step(step)
        else:
            self._fence.check_policy()
            self.append(step)

    def commit_result(self, step: Step, append: Callable[[], None]) -> None:
        """Call `append` until it has committed once, so that an outage loses no finished work."""
        initial_state = self.length, self.size, step.tokens, step.credits
        is_retry = False

        def append_once() -> None:
            nonlocal is_retry
            if is_retry:
                self.length, self.size, step.tokens, step.credits = initial_state
                with self._fence.commit_work():
                    self._run.refresh_from_db(fields=COUNTER_FIELDS)
                    if self._run.steps.filter(position=step.position).exists():
                        self._count_step(step)
                        return
            is_retry = True
            append()

        self._fence.retry_operation(append_once)

    def _count_step(self, step: Step) -> None:
        self.length += 1
        self.size += len(dump_json([step.request, step.result, step.exchange]))
        self.size += len(step.checkpoint or b"")

    def _load_next_batch(self) -> None:
        steps = Step.objects.filter(run=self._run.journal_id, position__gte=self._loaded_count)
        try:
            batch = list(steps[:BATCH_SIZE])
        finally:
            release_connection()
        self._buffer += batch
        self._loaded_count += len(batch)
        self._is_fully_loaded = len(batch) < BATCH_SIZE


def _build_step_insert(step: Step) -> Write:
    step.duration_ms = measure_duration_ms(step.started_at)
    return build_insert(queries.INSERT_STEP, step)
