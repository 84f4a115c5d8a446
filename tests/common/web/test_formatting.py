import html
import json
import random
from decimal import Decimal

import pytest
from django.utils.html import strip_tags

from common.web.formatting import format_credits, format_duration, format_json
from common.web.forms import SecondsField
from common.web.highlighting import render_code


@pytest.mark.parametrize(
    ("seconds", "text"),
    [
        (0, "0 ms"),
        (0.9996, "1 s"),
        (2.54, "2.5 s"),
        (59.6, "1 min"),
        (3601, "1 h"),
        (90061, "1 d 1 h"),
    ],
)
def test_duration_is_formatted_in_largest_units(seconds, text):
    assert format_duration(seconds) == text


@pytest.mark.parametrize(
    ("credits", "text"),
    [("0", "0"), ("0.000069", "0.000069"), ("0.5", "0.50"), ("1234.5", "1,234.50")],
)
def test_small_charge_is_never_formatted_as_zero(credits, text):
    assert format_credits(Decimal(credits)) == text


def test_seconds_field_round_trips():
    field, rng = SecondsField(), random.Random(1)
    for seconds in (rng.randrange(10 ** rng.randint(1, 8)) for _ in range(500)):
        assert field.clean(field.prepare_value(seconds)) == seconds


def test_highlighted_json_round_trips_and_escapes_invisible_characters():
    rng = random.Random(2)
    for _ in range(200):
        value = {"".join(rng.choices('a<&"\\\n\r\0\x7f\u202e\ud800é😀\U000e0041', k=6)): [1.5]}
        rendered = html.unescape(strip_tags(render_code(format_json(value), "json")))
        assert json.loads(rendered) == value
        assert rendered.replace("\n", "").isprintable()
