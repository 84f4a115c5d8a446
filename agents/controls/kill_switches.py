"""Sets and clears the kill switch of an agent, an organization or the installation."""

from typing import Any

from django.core.exceptions import PermissionDenied, ValidationError
from django.db import transaction

from accounts.models import Organization
from agents.controls.enforcement import halt_blocked_runs
from agents.models import Agent, KillSwitch, Run, Status
from agents.runs.attempts import requeue_run
from agents.runs.restore_hold import get_restore_hold
from agents.runs.transitions import lock_run
from agents.runs.wakeups import call_after_commit
from audit.actors import Actor, ActorKind
from audit.trail import INSTALLATION_ID, record_entry
from common.errors import ConflictError
from common.text import make_printable

MAX_REASON_LENGTH = 500


@transaction.atomic
def set_kill_switch(
    target: Agent | Organization | None, *, reason: str, actor: Actor
) -> KillSwitch:
    """Halt the nonterminal runs of `target` and block new ones. None means the installation.

    The staff switch and the organization's switch are independent and are cleared separately.
    Setting an existing switch replaces its `reason`.
    """
    by_staff = actor.kind == ActorKind.STAFF
    if target is None and not by_staff:
        raise PermissionDenied("Only staff can stop the whole installation.")
    reason = make_printable(reason).strip()
    if not 0 < len(reason) <= MAX_REASON_LENGTH:
        raise ValidationError({"reason": f"Enter a reason of 1 to {MAX_REASON_LENGTH} characters."})

    switch, _ = KillSwitch.objects.update_or_create(
        organization=target.project.organization if isinstance(target, Agent) else target,
        agent=target if isinstance(target, Agent) else None,
        by_staff=by_staff,
        defaults={"reason": reason, "set_by": actor.name[:500]},
    )
    _record_audit_entry(switch, "kill_switch.set", reason, actor)
    call_after_commit(lambda: halt_blocked_runs(switch.organization_id))
    return switch


@transaction.atomic
def clear_kill_switch(switch: KillSwitch, *, reason: str = "", actor: Actor) -> None:
    """Delete `switch`, so that runs can start again. Runs that it halted remain halted."""
    if switch.requires_staff and actor.kind != ActorKind.STAFF:
        raise PermissionDenied("Staff set this kill switch. Only staff can lift it.")
    if switch.is_restore_hold:
        requeue_restored_runs()
    if not KillSwitch.objects.filter(id=switch.id).delete()[0]:
        raise ConflictError("This kill switch has already been lifted.")
    _record_audit_entry(switch, "kill_switch.lifted", reason, actor)


def requeue_restored_runs() -> None:
    """During a restore hold, queue the runs that were running when the backup was made.

    Crash recovery would count the age of the backup against their time limits.
    """
    if not get_restore_hold():
        return
    with transaction.atomic():
        running_runs = Run.with_replays.filter(status=Status.RUNNING, has_permit=False).order_by(
            "id"
        )
        for run in [lock_run(run_id) for run_id in running_runs.values_list("id", flat=True)]:
            if run.status == Status.RUNNING and not run.has_permit:
                requeue_run(run)


def _record_audit_entry(switch: KillSwitch, action: str, reason: str, actor: Actor) -> None:
    data: dict[str, Any] = {"scope": switch.scope, "by_staff": switch.by_staff}
    if switch.agent:
        data |= {"agent": switch.agent_id, "agent_name": switch.agent.name}
    record_entry(
        switch.organization_id or INSTALLATION_ID, action, actor=actor, reason=reason, **data
    )
