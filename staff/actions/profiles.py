from django.db import transaction

from agents.models import SandboxProfile
from audit.actors import Actor
from audit.changes import diff_fields, read_stored_fields
from audit.trail import INSTALLATION_ID, record_entry


@transaction.atomic
def save_profile(profile: SandboxProfile, *, actor: Actor) -> None:
    before = read_stored_fields(profile)
    profile.full_clean()
    profile.save()
    if changes := diff_fields(before, read_stored_fields(profile)):
        action = "profile.edited" if before else "profile.created"
        record_entry(
            INSTALLATION_ID, action, actor=actor, profile=profile.id, name=profile.name, **changes
        )
