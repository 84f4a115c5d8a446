"""Integrity verification of audit trails."""

import json
from collections.abc import Iterable, Iterator
from uuid import UUID

from django.db.models import Max, TextField
from django.db.models.functions import Cast

from audit.models import Entry, Head
from audit.queries import get_head, iterate_entries
from audit.trail import compute_signature


def list_trail_ids() -> set[UUID]:
    organization_ids = Entry.objects.values_list("organization_id", flat=True).distinct()
    return {*organization_ids, *Head.objects.values_list("pk", flat=True)}


def iterate_integrity_errors(head: Head, earlier_heads: Iterable[Head] = ()) -> Iterator[str]:
    """Yield a message for each integrity error in the trail of the freshly read `head`.

    Concurrent writes to the trail are allowed.
    """
    entries = Entry.objects.filter(organization_id=head.organization_id)
    last_number = entries.aggregate(end=Max("number", default=0))["end"]
    known_signatures = {
        (known_head.number, known_head.signature)
        for known_head in (head, *earlier_heads)
        if known_head.number
    }
    known_numbers = {number for number, _ in known_signatures}

    number, signature = 0, ""
    # Read `data` as text, so that invalid JSON is reported instead of raising an exception.
    raw_entries = entries.defer("data").annotate(text=Cast("data", TextField()))
    for entry in iterate_entries(raw_entries, last_number):
        if entry.number > number + 1:
            yield f"{_format_entry_range(number + 1, entry.number - 1)} missing."
        elif not _has_valid_signature(entry, entry.text, signature):
            yield f"Entry {entry.number} does not match its signature: it was edited or moved."
        number, signature = entry.number, entry.signature
        if number in known_numbers and any(
            known_number == number and known_signature != signature
            for known_number, known_signature in known_signatures
        ):
            yield f"Entry {number} does not match a saved head: it was replaced."

    if (max_known_number := max(known_numbers, default=0)) > number:
        yield f"{_format_entry_range(number + 1, max_known_number)} missing from the end."
    if get_head(head.organization_id).number < number:
        yield f"The stored head was moved back from entry {number}."


def _has_valid_signature(entry: Entry, data: str, previous_signature: str) -> bool:
    try:
        entry.data = json.loads(data)
        return compute_signature(entry, previous_signature) == entry.signature
    except ValueError:
        return False


def _format_entry_range(first: int, last: int) -> str:
    return f"Entry {first} is" if first == last else f"Entries {first} to {last} are"
