"""Corral's database records, with the observations of the drill's clients and mock servers."""

from collections import Counter, defaultdict
from itertools import accumulate
from uuid import UUID

from agents.models import AttemptOutcome, Decision, Run, Status, Step
from benchmarks.drill.cluster import Cluster
from benchmarks.drill.mock_services import MockModel
from benchmarks.drill.program import parse_script
from benchmarks.drill.tenants import Tenant
from benchmarks.drill.traffic import TrafficGenerator
from billing.models import Charge, LostCall
from content.models import Document, Event
from tests.support.http_server import MockHttpServer

STOPPED_STATUSES = (Status.CANCELED, Status.EXPIRED)
"""These interrupt calls in flight. One branch's request can expire during another's call."""


class DrillRecords:
    def __init__(
        self,
        cluster: Cluster,
        tenants: list[Tenant],
        traffic: TrafficGenerator,
        model: MockModel,
        endpoint_server: MockHttpServer,
    ) -> None:
        self.cluster, self.traffic, self.model, self.endpoint_server = (
            cluster,
            traffic,
            model,
            endpoint_server,
        )
        self.tenants = {tenant.organization_id: tenant for tenant in tenants}
        self.api_calls = traffic.api_calls
        runs = Run.with_replays.exclude(status=Status.SKIPPED).select_related("version")
        self.runs = list(runs.prefetch_related("steps", "attempts", "interrupts"))
        self.decisions = list(Decision.objects.all())
        self.charges = list(Charge.objects.order_by("spent_at"))
        self.events = list(Event.objects.all())
        self.titles = list(Document.objects.values_list("title", flat=True))

        self.runs_by_key = defaultdict[str, list[Run]](list)
        """The original run and its forks, by script key."""
        for run in self.runs:
            if not run.replay_of_id:
                self.runs_by_key[parse_script(run.input)[0]].append(run)

        self.model_charges = defaultdict[UUID, list[Charge]](list)
        """By run id, oldest first."""
        for charge in self.charges:
            if charge.model:
                self.model_charges[charge.run_id].append(charge)
        self.lost_call_counts = Counter(LostCall.objects.values_list("run_id", flat=True))
        self.cancel_estimates = {
            charge for run in self.runs for charge in self._list_cancel_estimates(run)
        }

    def sum_billed_tokens(self, organization_id: UUID) -> int:
        return sum(
            charge.tokens for charge in self.charges if charge.organization_id == organization_id
        )

    def sum_cancel_estimates(self, organization_id: UUID) -> int:
        charges = self.cancel_estimates
        return sum(charge.tokens for charge in charges if charge.organization_id == organization_id)

    def sum_lost_tokens(self, key: str) -> int:
        """Return an upper bound on the tokens served to the lost calls of the script `key`."""
        runs = self.runs_by_key[key]
        uncharged = Counter(call.tokens for call in self.model.served[key] if call.input_tokens)
        for run in runs:
            uncharged -= Counter(
                charge.tokens for charge in self.model_charges[run.id] if not charge.estimated
            )
        lost_count = sum(self.lost_call_counts[run.id] for run in runs)
        return sum(sorted(uncharged.elements(), reverse=True)[:lost_count])

    def _list_cancel_estimates(self, run: Run) -> list[Charge]:
        """Return the last charge of each call of `run`, if stopping the run estimated it."""
        if run.status not in STOPPED_STATUSES or not self.model_charges[run.id]:
            return []
        attempt = list(run.attempts.all())[-1]
        last_charges = {charge.call_path: charge for charge in self.model_charges[run.id]}
        return [
            charge
            for charge in last_charges.values()
            if charge.estimated
            and attempt.outcome == AttemptOutcome.ENDED
            and charge.spent_at >= attempt.created_at
        ]


def count_peak_attempts(runs: list[Run]) -> int:
    """Return the greatest number of attempts of `runs` that were open at one time."""
    attempts = [attempt for run in runs for attempt in run.attempts.all()]
    changes = [(attempt.created_at, 1) for attempt in attempts]
    changes += [(attempt.ended_at, -1) for attempt in attempts if attempt.ended_at]
    return max(accumulate(change for _, change in sorted(changes)), default=0)


def is_aborted(step: Step) -> bool:
    """Return True if `step` was interrupted with no external effect, so a resume repeats it."""
    result = step.result or {}
    return step.call is None and bool(result.get("interrupted")) and "outcome" not in result


def list_own_steps(run: Run) -> list[Step]:
    """Return the steps of `run`, excluding those that a fork inherited."""
    first = 0 if run.fork_position is None else run.fork_position + 1
    return [step for step in run.steps.all() if step.position >= first]
