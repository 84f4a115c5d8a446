import csv
import io
from datetime import UTC, datetime
from decimal import Decimal
from itertools import count

import pytest
from django.utils import timezone

from accounts.models import Organization
from common.db.batches import BATCH_SIZE, iterate_rows_newest_first
from common.spreadsheets import write_csv


def round_trip_cells(*cells):
    content = b"".join(write_csv(["header"], [cells]))
    return list(csv.reader(io.StringIO(content.decode("utf-8-sig"), newline="")))[1]


@pytest.mark.parametrize("text", ["=1+1", "+1", "-1", "@SUM(A1)", " \n=1", "\t1", "\r1", "\uff1d1"])
def test_formula_text_is_escaped(text):
    assert round_trip_cells(text) == [f"'{text}"]


def test_non_formula_text_round_trips():
    texts = ["", 'a,"b"', "a;=1", "two\r\nlines", "Zoë 日本"]

    assert round_trip_cells(*texts, "a\0\ud800") == [*texts, "a\ufffd\ufffd"]


def test_numbers_are_unescaped_and_in_fixed_point_notation():
    noon = datetime(2026, 1, 2, 12, tzinfo=UTC)

    cells = round_trip_cells(-5, Decimal("-1E-7"), True, None, noon)

    assert cells == ["-5", "-0.0000001", "true", "", "2026-01-02T12:00:00+00:00"]


def test_first_chunk_is_yielded_before_rows_are_exhausted():
    first = next(write_csv(["number"], ([number] for number in count())))

    assert first.startswith('\ufeff"number"\r\n"0"\r\n'.encode())


def test_batches_return_each_row_once_when_timestamps_are_equal(db):
    now, names = timezone.now(), [str(number) for number in range(BATCH_SIZE + 50)]
    Organization.objects.bulk_create(Organization(name=name, created_at=now) for name in names)

    read_names = [name for (name,) in iterate_rows_newest_first(Organization.objects.all(), "name")]

    assert sorted(read_names) == sorted(names)
