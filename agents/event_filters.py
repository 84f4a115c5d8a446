"""Parses an agent's `events` entries: a type pattern, then optional conditions on event data.

For example, `ticket.* priority=high|urgent customer.plan!=free`.
"""

import re
import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Any
from uuid import UUID

from django.core.exceptions import ValidationError

from common.db.jsontext import dump_json
from common.text import make_printable, truncate_text
from content.models.events import CONTENT_EVENTS

MAX_FILTERS = 50
TYPE_PATTERN = re.compile(r"[\w.:/-]+")
CONDITION_PATTERN = re.compile(r"([^=!]+)(!?=)(?!=)(.*)")
RESERVED_PREFIX = "document."
START_TYPE = "agent.start"


@dataclass(frozen=True)
class Condition:
    path: str
    values: tuple[str, ...]
    negated: bool

    def matches_data(self, data: Any) -> bool:
        return (
            any(text in self.values for text in list_values_at_path(data, self.path))
            != self.negated
        )

    def __str__(self) -> str:
        return f"{self.path} {'is not' if self.negated else 'is'} {' or '.join(self.values)}"


@dataclass(frozen=True)
class EventFilter:
    pattern: str
    conditions: tuple[Condition, ...] = ()

    def matches_type(self, type: str) -> bool:
        return fnmatchcase(type, self.pattern)

    def overlaps_pattern(self, pattern: str) -> bool:
        """Return True if some type matches both this filter and `pattern`.

        `pattern` may have `*` only at its end.
        """
        if not pattern.endswith("*"):
            return self.matches_type(pattern)
        prefix = pattern.removesuffix("*")
        own_prefix, wildcard, _ = self.pattern.partition("*")
        return own_prefix.startswith(prefix) or bool(wildcard and prefix.startswith(own_prefix))

    def build_index_key(self, project_id: UUID) -> str:
        """Return a key that `list_index_keys` returns for each type that this filter matches."""
        prefix, wildcard, _ = self.pattern.partition("*")
        return f"{project_id} {prefix}{wildcard}"

    def get_unmet_condition(self, data: Any) -> Condition | None:
        return next(
            (condition for condition in self.conditions if not condition.matches_data(data)), None
        )


def list_index_keys(project_id: UUID, type: str) -> set[str]:
    """Return the index keys of the filters that could match an event of `type`."""
    wildcard_keys = (f"{project_id} {type[:length]}*" for length in range(len(type) + 1))
    return {f"{project_id} {type}", *wildcard_keys}


def list_values_at_path(data: Any, path: str) -> list[str]:
    """Return the scalar values at the dotted `path` in `data` as strings, flattening lists."""
    values = _flatten_lists([data] if path else [])
    for key in path.split("."):
        values = _flatten_lists(
            [value[key] for value in values if isinstance(value, dict) and key in value]
        )
    return [
        value if isinstance(value, str) else dump_json(value)
        for value in values
        if not isinstance(value, dict | list)
    ]


def parse_filter(entry: str) -> EventFilter:
    if "," in entry:
        raise ValueError(
            "Commas are not allowed. Use one entry per event type, and | between values."
        )
    if make_printable(entry) != entry:
        raise ValueError("The filter contains a non-printable character.")
    pattern, *tokens = shlex.split(entry) or [""]
    if not TYPE_PATTERN.fullmatch(pattern.replace("*", "x")):
        raise ValueError(
            "An event type may contain only letters, digits, . _ - : / and the wildcard *."
        )
    parsed = EventFilter(pattern, tuple(map(_parse_condition, tokens)))
    if pattern.lower().startswith(RESERVED_PREFIX) and not any(
        map(parsed.matches_type, CONTENT_EVENTS)
    ):
        raise ValueError(f"The content events are {', '.join(CONTENT_EVENTS)}.")
    if pattern == START_TYPE:
        raise ValueError(
            "An agent receives agent.start events without subscribing. Remove this entry."
        )
    return parsed


def normalize_filters(entries: Sequence[str]) -> list[str]:
    """Return `entries` stripped and deduplicated. Raise ValidationError if any is invalid."""
    normalized_entries = list(dict.fromkeys(filter(None, map(str.strip, entries))))
    if len(normalized_entries) > MAX_FILTERS:
        raise ValidationError({"events": f"An agent can have at most {MAX_FILTERS} event filters."})
    for entry in normalized_entries:
        try:
            parse_filter(entry)
        except ValueError as error:
            raise ValidationError({"events": f"“{make_printable(entry)}”: {error}"}) from None
    return normalized_entries


def validate_custom_type(type: str) -> None:
    if not TYPE_PATTERN.fullmatch(type):
        raise ValidationError("An event type may contain only letters, digits and . _ - : /.")
    if f"{type.lower()}.".startswith(RESERVED_PREFIX) or type.lower() == START_TYPE:
        raise ValidationError(f"The event types {RESERVED_PREFIX}* and {START_TYPE} are reserved.")


def _parse_condition(token: str) -> Condition:
    match = CONDITION_PATTERN.fullmatch(token)
    if match is None:
        raise ValueError(f"Write “{truncate_text(token, 40)}” as field=value or field!=value.")
    return Condition(match[1], tuple(match[3].split("|")), match[2] == "!=")


def _flatten_lists(values: list[Any]) -> list[Any]:
    return [item for value in values for item in (value if isinstance(value, list) else [value])]
