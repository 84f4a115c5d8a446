from django.db import models
from django.utils import timezone

from agents.models.agents import Agent
from common.db.jsontext import JSONTextField
from common.models import Record

MAX_STATE_KEY_LENGTH = 512
MAX_STATE_KEYS = 100_000
MAX_STATE_BYTES = 100 * 2**20


class StateStore(models.Model):
    """The totals of an agent's state entries. Each write locks this row, so the limits are hard."""

    agent = models.OneToOneField(Agent, models.PROTECT, primary_key=True, related_name="+")
    key_count = models.PositiveIntegerField(default=0)
    byte_count = models.PositiveBigIntegerField(default=0)

    def __str__(self) -> str:
        return f"State of agent {self.agent_id}"


class StateEntry(Record):
    """A key and its JSON value, which persist across the runs of one agent."""

    agent = models.ForeignKey(Agent, models.PROTECT, related_name="state_entries", db_index=False)
    # The C collation lets the unique index serve prefix searches, in any database locale.
    key = models.CharField(max_length=MAX_STATE_KEY_LENGTH, db_collation="C")
    value = JSONTextField(null=True, blank=True)
    byte_count = models.PositiveIntegerField(help_text="The size of the key and value, in UTF-8.")
    run_id = models.UUIDField(help_text="The run that last wrote the value.")
    updated_at = models.DateTimeField(default=timezone.now)

    class Meta:
        verbose_name_plural = "state entries"
        constraints = [
            models.UniqueConstraint(fields=["agent", "key"], name="state_entry_key_unique")
        ]

    def __str__(self) -> str:
        return self.key
