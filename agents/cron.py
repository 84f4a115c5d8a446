"""Validates and describes cron expressions in a time zone, and computes their fire times."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cache
from itertools import islice
from zoneinfo import ZoneInfo, available_timezones

from cronsim import CronSim, CronSimError
from django.core.exceptions import ValidationError
from django.utils import timezone

from common.text import truncate_text

SHORTCUTS = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
}
FIELD_RANGES = {
    "minute": "0 to 59",
    "hour": "0 to 23",
    "day of the month": "1 to 31",
    "month": "1 to 12, or JAN to DEC",
    "day of the week": "0 to 7, or SUN to SAT",
}
MAX_STEPS = dict(zip(FIELD_RANGES, (60, 24, 31, 12, 7), strict=True))
"""A step restarts in each period of its field, so a larger step is equivalent to the maximum."""
STEP_PATTERN = re.compile("(?<=/)[0-9]+")
LONG_NAME_PATTERN = re.compile(
    "MONDAY|TUESDAY|WEDNESDAY|THURSDAY|FRIDAY|SATURDAY|SUNDAY|JANUARY|FEBRUARY|MARCH|APRIL"
    "|JUNE|JULY|AUGUST|SEPTEMBER|OCTOBER|NOVEMBER|DECEMBER"
)
PREVIEW_FIRE_TIME_COUNT = 5


@dataclass(frozen=True)
class Cron:
    expression: str
    zone: str

    def iterate_fire_times(self, after: datetime) -> Iterator[datetime]:
        """Yield the fire times later than `after`, in UTC."""
        for local_time in CronSim(
            _expand_expression(self.expression), after.astimezone(ZoneInfo(self.zone))
        ):
            # In the hour repeated when DST ends, cronsim can return a time before `after`.
            if (fire_time := local_time.astimezone(UTC)) > after:
                after = fire_time
                yield fire_time

    def get_next_fire_time(self, after: datetime) -> datetime | None:
        return next(self.iterate_fire_times(after), None)

    @property
    def description(self) -> str:
        fields = map(
            _clamp_steps,
            _expand_expression(self.expression).split(),
            MAX_STEPS.values(),
            strict=False,
        )
        return CronSim(" ".join(fields), timezone.now()).explain()

    @property
    def next_fire_times(self) -> list[datetime]:
        """The next PREVIEW_FIRE_TIME_COUNT fire times, in the schedule's time zone."""
        fire_times = islice(self.iterate_fire_times(timezone.now()), PREVIEW_FIRE_TIME_COUNT)
        return [fire_time.astimezone(ZoneInfo(self.zone)) for fire_time in fire_times]


def parse_cron(expression: str, zone: str) -> Cron:
    """Normalize and validate `expression` and `zone`. An empty `expression` means no schedule."""
    name = _index_zones().get("_".join(zone.lower().split()))
    if name is None:
        message = (
            f"“{truncate_text(zone, 64)}” is not a time zone. Enter a name such as Europe/Paris "
            "or UTC."
        )
        raise ValidationError({"timezone": message})
    cron = Cron(re.sub(" ?, ?", ",", " ".join(expression.split())), name)
    if cron.expression and (message := _get_validation_error(cron)):
        raise ValidationError({"schedule": message})
    return cron


def validate_cron(expression: str, zone: str) -> Cron:
    """Call `parse_cron` and also enforce MAX_STEPS, which applies only to new schedules.

    A stored schedule that exceeds MAX_STEPS still fires.
    """
    cron = parse_cron(expression, zone)
    for field, (name, max_step) in zip(cron.expression.split(), MAX_STEPS.items(), strict=False):
        if any(int(step) > max_step for step in STEP_PATTERN.findall(field)):
            message = (
                f"The step in “{truncate_text(field, 40)}” exceeds {max_step}, the maximum for the "
                f"{name} field. A step restarts whenever its field wraps around, so it cannot "
                "express a longer interval. Use a smaller step, or list the times."
            )
            raise ValidationError({"schedule": message})
    return cron


def _clamp_steps(field: str, max_step: int) -> str:
    return STEP_PATTERN.sub(lambda step: str(min(int(step[0]), max_step)), field)


def _get_validation_error(cron: Cron) -> str:
    parts = _expand_expression(cron.expression).split()
    if parts[0].startswith("@"):
        return f"The supported shortcuts are {', '.join(SHORTCUTS)}."
    if len(parts) != len(FIELD_RANGES):
        return f"A cron expression has five fields ({', '.join(FIELD_RANGES)}), not {len(parts)}."
    for field_index, (name, values) in enumerate(FIELD_RANGES.items()):
        isolated_fields = [
            part if other_index == field_index else "*" for other_index, part in enumerate(parts)
        ]
        try:
            CronSim(" ".join(isolated_fields), timezone.now())
        except CronSimError:
            field_text = truncate_text(cron.expression.split()[field_index], 40)
            return (
                f"“{field_text}” is not a valid {name}. "
                f"Use {values}; a range goes from low to high."
            )
    try:
        next(cron.iterate_fire_times(timezone.now()))
    except CronSimError, StopIteration:
        return "This cron expression never fires: no date has that day and month."
    return ""


def _expand_expression(expression: str) -> str:
    """Return `expression` with shortcuts and long names converted to cronsim's syntax."""
    expression = LONG_NAME_PATTERN.sub(
        lambda name: name[0][:3], SHORTCUTS.get(expression.lower(), expression).upper()
    )
    return re.sub("(?<!SUN)-SUN", "-7", expression)


@cache
def _index_zones() -> dict[str, str]:
    return {name.lower(): name for name in available_timezones() - {"localtime", "Factory"}}
