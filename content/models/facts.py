from django.core.validators import RegexValidator
from django.db import models
from django.utils import timezone

from accounts.models import Project
from common.db.jsontext import JSONTextField
from common.models import Record

MAX_FACTS = 1000
MAX_FACTS_BYTES = 256 * 1024
"""Limit on the total size of a project's facts, so that an agent always receives all of them."""


class Fact(Record):
    """A key-value pair that a project's agents can read, such as a stock level."""

    project = models.ForeignKey(Project, models.PROTECT, related_name="facts", db_index=False)
    key = models.CharField(
        max_length=200,
        validators=[
            RegexValidator(r"\A\w[\w .:-]*\Z", "Use letters, digits, spaces and any of _ . : -")
        ],
    )
    value = JSONTextField(null=True, blank=True)
    size = models.PositiveIntegerField(help_text="Key and value size, in bytes.")
    author = models.CharField(max_length=500)
    updated_at = models.DateTimeField(default=timezone.now)

    class Meta:
        constraints = [models.UniqueConstraint(fields=["project", "key"], name="fact_key_unique")]

    def __str__(self) -> str:
        return self.key
