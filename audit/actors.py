from dataclasses import dataclass
from uuid import UUID

from django.db import models


class ActorKind(models.TextChoices):
    USER = "user"
    TOKEN = "token"
    STAFF = "staff"
    AGENT = "agent"
    SYSTEM = "system"


@dataclass(frozen=True)
class Actor:
    """The principal that performs an action.

    `id` is the agent's ID for an agent, and the user's ID for a user, a token or staff.
    """

    kind: ActorKind
    name: str
    id: UUID | None = None
    run_id: UUID | None = None
    """The run through which an agent acts."""
    reason: str = ""
    """The default audit reason, used when an action supplies none."""
    scopes: tuple[str, ...] | None = None
    """A token's scopes. None for any other actor."""

    @property
    def user_id(self) -> UUID | None:
        return None if self.kind == ActorKind.AGENT else self.id


SYSTEM = Actor(ActorKind.SYSTEM, "Corral")
