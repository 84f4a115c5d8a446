from functools import partial

import pytest
from django.db import transaction

from content.actions.events import build_event, emit_events, events_emitted
from content.models import Event
from tests.support.concurrency import run_concurrently
from tests.support.domain import make_project


@pytest.fixture
def emit_with_keys(project, actor):
    def emit_with_keys(*keys, project=project):
        events = [build_event("order.paid", actor=actor, delivery_key=key) for key in keys]
        return [event.number for event in emit_events(project.id, events)]

    return emit_with_keys


def test_event_numbers_start_at_one_per_project(emit_with_keys, project):
    assert emit_with_keys("", "") == [1, 2]
    assert emit_with_keys("", project=make_project()) == [1]
    assert emit_with_keys("") == [3]
    assert project.stream.head == 3


def test_duplicate_delivery_is_dropped_without_consuming_number(emit_with_keys):
    assert emit_with_keys("a", "a", "b") == [1, 2]
    assert emit_with_keys("b", "c") == [3]
    assert emit_with_keys("a") == []
    assert emit_with_keys("a", project=make_project()) == [1]


def test_concurrent_and_rolled_back_emits_leave_no_number_gaps(transactional_db, emit_with_keys):
    def emit_and_roll_back():
        with transaction.atomic():
            emit_with_keys("")
            raise RuntimeError

    run_concurrently(*[partial(emit_with_keys, "", "same"), emit_and_roll_back] * 4)

    assert sorted(Event.objects.values_list("number", flat=True)) == [1, 2, 3, 4, 5]


def test_signal_is_sent_after_commit(emit_with_keys, project, django_capture_on_commit_callbacks):
    received_ids = []

    def record_signal(project_id, **_):
        received_ids.append(project_id)

    events_emitted.connect(record_signal)
    with django_capture_on_commit_callbacks(execute=True):
        emit_with_keys("", "")
        assert received_ids == []
    assert received_ids == [project.id]
