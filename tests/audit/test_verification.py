import random
import threading
from contextlib import contextmanager
from functools import partial
from io import StringIO
from uuid import UUID, uuid4

import pytest
from django.core.management import CommandError, call_command
from django.db import connection, transaction

from audit import queries
from audit.actors import SYSTEM
from audit.models import Entry, Head
from audit.queries import get_head
from audit.trail import record_entry
from common.secrets import decrypt
from tests.support.concurrency import run_concurrently


def run_verify_audit(*arguments):
    """Run `verify_audit` with `arguments`, and return `(passed, output)`."""
    output = StringIO()
    try:
        call_command("verify_audit", *arguments, stdout=output)
    except CommandError as error:
        return False, f"{output.getvalue()}{error}"
    return True, output.getvalue()


def write_entries(trail, count):
    for index in range(count):
        record_entry(trail, "test.written", actor=SYSTEM, reason="Why\x00\ud800", at=index / 3)


@contextmanager
def disable_triggers():
    with transaction.atomic(), connection.cursor() as cursor:
        cursor.execute("SET LOCAL session_replication_role = replica")
        yield cursor


def truncate_trail(trail, last_number):
    with disable_triggers():
        Entry.objects.filter(number__gt=last_number).delete()
        Head(trail, last_number, Entry.objects.get(number=last_number).signature).save()


@pytest.fixture
def trail(db, monkeypatch):
    """The organization ID of a trail with 10 entries, which are read in batches of 3."""
    monkeypatch.setattr(queries, "BATCH_SIZE", 3)
    trail = uuid4()
    write_entries(trail, 10)
    return trail


def test_unmodified_trail_passes_with_earlier_heads(trail):
    head = get_head(trail)
    write_entries(trail, 2)
    assert run_verify_audit("--head", str(head)) == (
        True,
        "The audit trail is intact. Entries checked: 12.\n",
    )


@pytest.mark.parametrize(
    "assignment",
    [
        "id = gen_random_uuid()",
        "created_at = created_at + interval '1 microsecond'",
        "action = 'test.other'",
        "actor_kind = 'staff'",
        "actor_id = gen_random_uuid()",
        "actor_name = 'owner@example.com'",
        "run_id = gen_random_uuid()",
        "reason = ''",
        """data = '{"at":2}'""",
        "data = 'not JSON'",
        "data = 'NaN'",
        "signature = repeat('0', 64)",
    ],
)
def test_modification_of_any_field_is_detected(trail, assignment):
    with disable_triggers() as cursor:
        cursor.execute(f"UPDATE audit_entry SET {assignment} WHERE number = 4")
    passed, output = run_verify_audit()
    assert not passed
    assert f"Organization {trail}: Entry 4 does not match its signature" in output


@pytest.mark.parametrize("number", [1, 4, 10])
def test_deleted_entry_is_detected(trail, number):
    with disable_triggers():
        Entry.objects.filter(number=number).delete()
    passed, output = run_verify_audit()
    assert not passed
    assert f"Entry {number} is missing" in output


def test_deleted_entry_is_detected_after_renumbering(trail):
    with disable_triggers():
        Entry.objects.filter(number=9).delete()
        Entry.objects.filter(number=10).update(number=9)
        Head.objects.update(number=9)
    assert "Entry 9 does not match its signature" in run_verify_audit()[1]


@pytest.mark.parametrize("seed", range(5))
def test_swapped_entries_are_detected(trail, seed):
    first, second = random.Random(seed).sample(range(1, 11), 2)
    with disable_triggers():
        for old, new in [(first, 99), (second, first), (99, second)]:
            Entry.objects.filter(number=old).update(number=new)
    passed, output = run_verify_audit()
    assert not passed
    assert f"Entry {first} does not match" in output
    assert f"Entry {second} does not match" in output


def test_truncation_is_detected_only_with_earlier_head(trail):
    head = get_head(trail)
    truncate_trail(trail, 7)
    assert run_verify_audit()[0]
    passed, output = run_verify_audit("--head", str(head))
    assert not passed
    assert "Entries 8 to 10 are missing from the end" in output


def test_truncation_is_detected_after_new_entries(trail):
    head = get_head(trail)
    truncate_trail(trail, 7)
    write_entries(trail, 5)
    assert "Entry 10 does not match a saved head" in run_verify_audit("--head", str(head))[1]


def test_saved_heads_detect_deleted_trail(trail, tmp_path):
    path = tmp_path / "heads"
    assert run_verify_audit("--save-heads", path)[0]
    saved = path.read_text()
    with disable_triggers():
        Entry.objects.all().delete()
        Head.objects.all().delete()
    assert (
        "Entries 1 to 10 are missing" in run_verify_audit("--heads", path, "--save-heads", path)[1]
    )
    assert path.read_text() == saved


def test_deleted_head_is_detected(trail):
    Head.objects.all().delete()
    assert "head was moved back from entry 10" in run_verify_audit()[1]


def test_organization_option_verifies_single_trail(trail):
    write_entries(other := uuid4(), 1)
    with disable_triggers():
        Entry.objects.filter(organization_id=trail, number=2).delete()
    assert run_verify_audit("--organization", str(other))[0]
    assert not run_verify_audit("--organization", str(trail))[0]
    assert "No organization with the id" in run_verify_audit("--organization", str(uuid4()))[1]


@pytest.mark.parametrize(
    "text", ["", "10:abc", f"{uuid4()}:ten:{'0' * 64}", f"{UUID(int=1)}:3:short"]
)
def test_malformed_head_is_reported(trail, text):
    assert "is not a valid head" in run_verify_audit("--head", text)[1]


def test_different_audit_key_fails_with_hint(trail, settings):
    settings.AUDIT_KEY = "another"
    passed, output = run_verify_audit()
    assert not passed
    assert "CORRAL_AUDIT_KEY" in output


def test_secret_key_rotation_preserves_trail_and_encrypted_secrets(trail, settings, connect_model):
    model = connect_model()
    settings.SECRET_KEY = "rotated"
    write_entries(trail, 1)
    assert run_verify_audit()[0]
    assert decrypt(model.encrypted_key) == "provider-key-for-tests"


def test_verification_passes_during_and_after_concurrent_writes(transactional_db):
    trails = [uuid4(), uuid4()]
    checks_done = threading.Event()

    def write_repeatedly(trail):
        write_count = 0
        while write_count < 10 or not checks_done.is_set():
            write_entries(trail, 1)
            write_count += 1
        return write_count

    def verify_repeatedly():
        try:
            return [run_verify_audit() for _ in range(10)]
        finally:
            checks_done.set()

    checks, *counts = run_concurrently(
        verify_repeatedly, *(partial(write_repeatedly, trail_id) for trail_id in trails * 3)
    )
    assert all(passed for passed, _ in checks), checks
    assert run_verify_audit() == (
        True,
        f"The audit trail is intact. Entries checked: {sum(counts):,}.\n",
    )
