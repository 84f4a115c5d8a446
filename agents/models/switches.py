from django.db import models
from django.db.models import Q, Value
from django.db.models.functions import Coalesce

from accounts.models import Organization
from agents.models.agents import Agent
from audit.trail import INSTALLATION_ID
from common.models import Record


class KillSwitch(Record):
    """Blocks runs of an agent, an organization or, if both are null, the installation.

    Clearing the switch deletes the row.
    """

    organization = models.ForeignKey(
        Organization, models.CASCADE, null=True, blank=True, related_name="kill_switches"
    )
    agent = models.ForeignKey(
        Agent, models.CASCADE, null=True, blank=True, related_name="kill_switches"
    )
    reason = models.CharField(max_length=500)
    by_staff = models.BooleanField(default=False)
    set_by = models.CharField(max_length=500)

    class Meta:
        verbose_name_plural = "kill switches"
        constraints = [
            models.CheckConstraint(
                condition=Q(agent=None) | Q(organization__isnull=False),
                name="kill_switch_organization_check",
            ),
            models.UniqueConstraint(
                Coalesce(
                    "agent", "organization", Value(INSTALLATION_ID), output_field=models.UUIDField()
                ),
                "by_staff",
                name="kill_switch_scope_by_staff_unique",
            ),
        ]

    def __str__(self) -> str:
        return f"The {self.scope}'s kill switch"

    @property
    def target(self) -> Agent | Organization | None:
        return self.agent or self.organization

    @property
    def is_restore_hold(self) -> bool:
        """Whether `corral restore` set this switch. See agents/runs/restore_hold.py."""
        return self.organization_id is None and not self.by_staff

    @property
    def requires_staff(self) -> bool:
        """Whether only staff can clear this switch."""
        return self.by_staff or self.is_restore_hold

    @property
    def scope(self) -> str:
        return (
            "agent" if self.agent_id else "organization" if self.organization_id else "installation"
        )
