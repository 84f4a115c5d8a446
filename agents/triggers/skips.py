"""Retries the triggers of a skipped run."""

from collections.abc import Iterator
from dataclasses import replace

from django.db import transaction
from django.db.models import Exists, OuterRef, QuerySet

from agents.models import Agent, Decision, Outcome, Run, Status, TriggerKind
from agents.runs.admission import Trigger, decide_triggers, lock_admission
from agents.runs.forks import fork_run
from agents.runs.policy import BlockReason, RunPolicy
from agents.runs.removals import DataRemovedError, build_removed_error, pin_run
from agents.triggers.batches import read_batch
from audit.actors import Actor
from audit.trail import record_entry
from common.errors import ConflictError, LimitExceededError

RETRY_AFTER_SECONDS = 5


def list_retryable_triggers(skipped_run: Run) -> QuerySet[Decision]:
    """Return the decisions of `skipped_run` that have not been retried."""
    return skipped_run.decisions.exclude(Exists(Decision.objects.filter(retry_of=OuterRef("id"))))


@transaction.atomic
def retry_skipped_triggers(skipped_run: Run, *, actor: Actor) -> list[Decision]:
    """Retry the oldest triggers of `skipped_run`, up to the plan limits and one batch."""
    if skipped_run.status != Status.SKIPPED:
        raise ConflictError("Only a skipped run has triggers to retry.")
    pin_run(skipped_run)
    with lock_admission(skipped_run.organization_id):
        agent = Agent.objects.select_related("version").get(id=skipped_run.agent_id)
        if not agent.enabled:
            raise ConflictError("The agent is disabled. Enable it first.")
        if block_reason := RunPolicy(skipped_run.organization_id).get_admission_block_reason(
            agent.id
        ):
            raise ConflictError(block_reason.reason)
        skipped_decisions = read_batch(
            list_retryable_triggers(skipped_run).order_by("created_at", "id"), "input"
        )
        if not skipped_decisions and skipped_run.triggers_removed_at:
            raise build_removed_error(skipped_run)
        if not skipped_decisions:
            raise ConflictError("All of this run's triggers have already been retried.")
        forks = [
            skipped_decision
            for skipped_decision in skipped_decisions
            if skipped_decision.trigger == TriggerKind.FORK
        ]
        triggers = [
            _build_retry_trigger(skipped_decision, agent, actor)
            for skipped_decision in skipped_decisions
            if skipped_decision not in forks
        ]
        decisions = decide_triggers(skipped_run.organization_id, triggers)
        decisions += _retry_forks(forks, agent, actor)
        if not decisions:
            raise LimitExceededError(
                "The plan's limit is still reached. Try again later.", RETRY_AFTER_SECONDS
            )
        record_entry(
            skipped_run.organization_id,
            "run.retried",
            actor=actor,
            run_id=skipped_run.id,
            count=len(decisions),
        )
    return decisions


def _build_retry_trigger(skipped_decision: Decision, agent: Agent, actor: Actor) -> Trigger:
    return Trigger(
        agent,
        TriggerKind(skipped_decision.trigger),
        actor.name,
        skipped_decision.input,
        skipped_decision.subject,
        event_type=skipped_decision.event_type,
        depth=skipped_decision.depth,
        retry_of=skipped_decision.id,
    )


def _retry_forks(
    skipped_decisions: list[Decision], agent: Agent, actor: Actor
) -> Iterator[Decision]:
    for skipped_decision in skipped_decisions:
        with transaction.atomic():
            run = Run.objects.get(id=skipped_decision.input["run"])
            try:
                decision = fork_run(run, skipped_decision.input["position"], actor=actor)
            except DataRemovedError as error:
                retry = replace(
                    _build_retry_trigger(skipped_decision, agent, actor),
                    block_reason=BlockReason("removed", str(error)),
                )
                (decision,) = decide_triggers(run.organization_id, [retry])
            else:
                if decision.outcome != Outcome.FIRED:
                    transaction.set_rollback(True)
                    return
                decision.retry_of = skipped_decision
                decision.save(update_fields=["retry_of"])
        yield decision
