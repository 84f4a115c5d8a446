"""Audit entries about a user, who may belong to several organizations."""

from typing import Any

from django.db import transaction

from accounts.access import Caller
from accounts.models import User
from audit.actors import Actor, ActorKind
from audit.trail import INSTALLATION_ID, record_entries


@transaction.atomic
def record_user_entries(user: User, action: str, *, actor: Actor, **data: Any) -> None:
    """Record `action` in the audit trail of each organization in which `user` has a role.

    If `user` or `actor` is staff, also record it in the installation's trail.
    """
    trail_ids = {
        *user.organization_roles.values_list("organization", flat=True),
        *user.project_roles.values_list("project__organization", flat=True),
    }
    if user.is_staff or actor.kind == ActorKind.STAFF:
        trail_ids.add(INSTALLATION_ID)
    record_entries(trail_ids, action, actor=actor, user=user.email, **data)


def record_own_change(user: User, action: str, **data: Any) -> None:
    record_user_entries(user, action, actor=Caller(user).actor, **data)
