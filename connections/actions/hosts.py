"""Manages a project's egress host allowlist."""

from uuid import UUID

from django.core.exceptions import ValidationError
from django.db import transaction

from accounts.models import Project
from audit.actors import Actor
from audit.trail import record_entry
from common.errors import ConflictError
from common.outbound.hosts import normalize_host_pattern
from connections.models import EgressHost

MAX_HOSTS = 200


def list_allowed_hosts(project_id: UUID) -> list[str]:
    hosts = EgressHost.objects.filter(project=project_id).order_by("host")
    return list(hosts.values_list("host", flat=True))


@transaction.atomic
def allow_host(project: Project, host: str, *, actor: Actor) -> EgressHost:
    """Add `host` to the egress allowlist of `project`. This is idempotent."""
    try:
        host = normalize_host_pattern(host)
    except ValidationError as error:
        raise ValidationError({"host": error}) from None
    egress_host, is_new = EgressHost.objects.get_or_create(project=project, host=host)
    if is_new:
        if len(list_allowed_hosts(project.id)) > MAX_HOSTS:
            raise ConflictError(f"A project can allow at most {MAX_HOSTS} hosts. Remove one first.")
        _record_audit_entry(egress_host, "host.allowed", actor)
    return egress_host


@transaction.atomic
def remove_host(egress_host: EgressHost, *, actor: Actor) -> None:
    """Delete `egress_host`. Agents that list it lose access at their next command."""
    if EgressHost.objects.filter(id=egress_host.id).delete()[0]:
        _record_audit_entry(egress_host, "host.removed", actor)


def _record_audit_entry(egress_host: EgressHost, action: str, actor: Actor) -> None:
    project = egress_host.project
    record_entry(
        project.organization_id, action, actor=actor, project=project.id, host=egress_host.host
    )
