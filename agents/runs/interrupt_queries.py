"""Queries for open interrupts and for those that a caller may answer."""

from django.db.models import Q, QuerySet
from django.utils import timezone

from accounts.access import Caller, filter_projects
from agents.models import Interrupt
from agents.models.interrupts import OPEN_INTERRUPT_STATES, PERMISSION_TO_ANSWER

INTERRUPT_PAYLOAD_FIELDS = (
    *("arguments", "preview", "default"),
    *("edited_arguments", "edited_preview", "value"),
)
"""The large fields that a table row or a notification does not need."""
LARGE_INTERRUPT_FIELDS = ("question", "note", "schema", *INTERRUPT_PAYLOAD_FIELDS)


def list_open_interrupts() -> QuerySet[Interrupt]:
    return Interrupt.objects.filter(state__in=OPEN_INTERRUPT_STATES, deadline__gt=timezone.now())


def list_answerable_interrupts(caller: Caller) -> QuerySet[Interrupt]:
    """Return the open interrupts that `caller` may answer."""
    answerable = Q()
    for kind, permission in PERMISSION_TO_ANSWER.items():
        answerable |= Q(kind=kind, project__in=filter_projects(caller, permission))
    return list_open_interrupts().filter(answerable)


def count_answerable_interrupts(caller: Caller) -> int:
    """Return the number of open interrupts that `caller` may answer, capped at 100."""
    return list_answerable_interrupts(caller)[:100].count()
