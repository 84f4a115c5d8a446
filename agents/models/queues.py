from django.db import models
from django.db.models import Q

from accounts.models import Organization
from agents.models.agents import Agent


class RunQueue(models.Model):
    """The summary of an agent's queue, whose members are the runs in `IN_QUEUE_STATES`.

    This row and `Run.queue_state` are written only under the organization's admission lock.
    """

    agent = models.OneToOneField(Agent, models.CASCADE, primary_key=True, related_name="+")
    organization = models.ForeignKey(Organization, models.CASCADE, related_name="+")
    length = models.PositiveIntegerField(default=0)
    last_granted_at = models.DateTimeField(
        null=True, blank=True, help_text="When a run in this queue last received a permit."
    )
    subject_limit = models.PositiveIntegerField(
        null=True, blank=True, help_text="The per-subject limit that determined the blocked runs."
    )
    is_stale = models.BooleanField(
        default=False, help_text="Some runs were added under a limit other than `subject_limit`."
    )

    class Meta:
        indexes = [
            models.Index(
                fields=["organization"], condition=Q(length__gt=0), name="run_queue_nonempty"
            )
        ]

    def __str__(self) -> str:
        return f"Queue of agent {self.agent_id}"
