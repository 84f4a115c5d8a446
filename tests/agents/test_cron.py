from datetime import UTC, datetime, timedelta
from itertools import islice, pairwise
from zoneinfo import ZoneInfo

import pytest
from django.core.exceptions import ValidationError
from hypothesis import given, settings
from hypothesis import strategies as st

from agents.cron import Cron, parse_cron, validate_cron

MONDAY = datetime(2027, 1, 4, 12, tzinfo=UTC)
ZONES = ["America/New_York", "Europe/London", "America/Santiago", "Australia/Lord_Howe", "UTC"]


def list_fire_times(cron, after=MONDAY, count=8):
    return list(islice(cron.iterate_fire_times(after), count))


@pytest.mark.parametrize(
    ("raw_expression", "normalized_expression"),
    [
        ("  0\t9 *  * 1-5\r\n", "0 9 * * 1-5"),
        ("0\N{NO-BREAK SPACE}9 * * *", "0 9 * * *"),
        ("0, 30 9 * * *", "0,30 9 * * *"),
        ("0 9 * * mon-FRI", "0 9 * * 1-5"),
        ("0 9 * * Saturday-Sunday", "0 9 * * 6,0"),
        ("0 9 * * sun-sun", "0 9 * * 7"),
        ("0 9 1 january,Jun *", "0 9 1 1,6 *"),
        ("@Daily ", "0 0 * * *"),
        ("@hourly", "0 * * * *"),
        ("@weekly", "0 0 * * 0"),
        ("@monthly", "0 0 1 * *"),
        ("@annually", "0 0 1 1 *"),
    ],
)
def test_cron_expression_is_normalized(raw_expression, normalized_expression):
    assert list_fire_times(parse_cron(raw_expression, "UTC")) == list_fire_times(
        Cron(normalized_expression, "UTC")
    )


@pytest.mark.parametrize(
    ("expression", "expected_message"),
    [
        ("0 0 30 2 *", "never fire"),
        ("0 0 31 apr,jun *", "never fire"),
        ("0 0 */31 2 1#5", "never fire"),
        ("* * * *", "not 4"),
        ("0 0 9 * * *", "not 6"),
        ("60 * * * *", "“60” is not a valid minute"),
        ("*/0 * * * *", "valid minute"),
        ("0 9 ? * MON", "valid day of the month"),
        ("0 9 * * FRI-MON", "from low to high"),
        ("0 9 * * \0", "valid day of the week"),
        ("@reboot", "@hourly"),
    ],
)
def test_invalid_expression_is_rejected_with_reason(expression, expected_message):
    with pytest.raises(ValidationError) as error:
        parse_cron(expression, "UTC")

    assert expected_message in error.value.message_dict["schedule"][0]


@pytest.mark.parametrize(
    ("expression", "max_step"),
    [
        ("*/90 * * * *", 60),
        ("5,10-50/61 * * * *", 60),
        ("0 2/36 * * *", 24),
        ("0 0 */45 * *", 31),
        ("0 0 1 jan/18 *", 12),
        ("0 0 * * MON/14", 7),
    ],
)
def test_step_larger_than_field_range_is_rejected(expression, max_step):
    with pytest.raises(ValidationError) as error:
        validate_cron(expression, "UTC")

    assert f"exceeds {max_step}, the maximum" in error.value.message_dict["schedule"][0]


@pytest.mark.parametrize("expression", ["*/60 */24 */31 */12 */7", "@daily", ""])
def test_step_equal_to_field_range_is_accepted(expression):
    assert validate_cron(expression, "UTC").expression == expression


def test_timezone_lookup_ignores_case_and_whitespace():
    assert parse_cron("", " america/new york ").zone == "America/New_York"


@pytest.mark.parametrize("zone", ["Mars/Olympus", "", "../etc", "localtime", "\0"])
def test_unknown_timezone_is_rejected(zone):
    with pytest.raises(ValidationError) as error:
        parse_cron("@daily", zone)

    assert list(error.value.message_dict) == ["timezone"]


def test_day_of_month_and_day_of_week_are_combined_with_or():
    assert [
        fire_time.day for fire_time in list_fire_times(Cron("0 0 13 * FRI", "UTC"), count=3)
    ] == [8, 13, 15]


def test_preview_has_description_and_five_local_fire_times(time_machine):
    time_machine.move_to(MONDAY)
    cron = parse_cron("30 9 * * monday-friday", "Asia/Tokyo")

    assert cron.description == "At 09:30 on Monday through Friday"
    assert [f"{fire_time:%a %H:%M%z}" for fire_time in cron.next_fire_times] == [
        f"{day} 09:30+0900" for day in ("Tue", "Wed", "Thu", "Fri", "Mon")
    ]


@settings(max_examples=40, derandomize=True, deadline=None)
@given(st.sampled_from(ZONES), st.integers(0, 4), st.integers(0, 59))
def test_daily_schedule_fires_once_per_day_for_a_year(zone, hour, minute):
    cron, fire_times = Cron(f"{minute} {hour} * * *", zone), [MONDAY]
    for _ in range(366):
        fire_times.append(cron.get_next_fire_time(fire_times[-1] + timedelta(minutes=45)))

    days = [fire_time.astimezone(ZoneInfo(zone)).date() for fire_time in fire_times[1:]]
    assert {next_day - day for day, next_day in pairwise(days)} == {timedelta(days=1)}


@settings(max_examples=300, derandomize=True, deadline=None)
@given(
    st.lists(st.text("0123*/,-#LW?", min_size=1, max_size=4) | st.just("*"), min_size=5, max_size=5)
)
def test_any_expression_is_rejected_or_has_description_and_fire_times(fields):
    try:
        cron = parse_cron(" ".join(fields), "Europe/Paris")
    except ValidationError:
        return
    assert cron.description
    assert cron.next_fire_times
