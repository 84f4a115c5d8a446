from functools import partial

import pytest
from django.core.exceptions import ValidationError
from django.db import transaction

from audit.models import Entry
from common.errors import ConflictError
from content.actions.documents import (
    StaleRevisionError,
    create_document,
    delete_document,
    edit_document,
    erase_document,
    publish_document,
    restore_document,
    unpublish_document,
)
from content.models import Document, Event, Revision
from content.models.documents import MAX_BODY_LENGTH
from tests.support.concurrency import run_concurrently


@pytest.fixture
def document(project, actor):
    return create_document(project, "Prices", "Tea: 3\n\nCoffee: 4\n\nCake: 5\n", actor=actor)


def list_events():
    return list(Event.objects.order_by("number").values_list("type", flat=True))


def test_editing_published_document_updates_draft_without_event(document, actor):
    publish_document(document, actor=actor)

    document = edit_document(document, title="New prices", body="Tea: 9\n", actor=actor)

    assert (document.state, document.revision, document.body) == ("published", 2, "Tea: 9\n")
    assert document.get_published_revision().title == "Prices"
    assert list_events() == ["document.published"]
    assert publish_document(document, actor=actor).get_published_revision().title == "New prices"


def test_each_state_change_emits_one_event_and_one_audit_entry(document, actor):
    for change in (publish_document, publish_document, unpublish_document, unpublish_document):
        change(document, actor=actor)
    delete_document(document, actor=actor)

    assert list_events() == ["document.published", "document.unpublished", "document.deleted"]
    event = Event.objects.get(number=1)
    assert (event.subject, event.sender, event.agent_id) == (str(document.id), actor.name, None)
    assert event.data == {"document": str(document.id), "title": "Prices", "revision": 1}
    entries = Entry.objects.filter(action__startswith="document.").order_by("number")
    assert [entry.action for entry in entries] == ["document.created", *list_events()]
    assert {entry.actor_id for entry in entries} == {actor.id}


def test_event_is_rolled_back_with_transaction(document, actor):
    with transaction.atomic():
        publish_document(document, actor=actor)
        transaction.set_rollback(True)

    assert (Document.objects.get().state, list_events()) == ("draft", [])


@pytest.mark.parametrize("change", [publish_document, unpublish_document, delete_document])
def test_state_change_with_stale_revision_is_rejected(change, document, actor):
    edit_document(document, body="Tea: 9\n", actor=actor)
    publish_document(document, actor=actor)

    with pytest.raises(StaleRevisionError, match="now at revision 2"):
        change(document, revision=1, actor=actor)


def test_deleted_document_is_restorable_until_permanently_deleted(document, actor):
    with pytest.raises(ConflictError, match="not in the trash"):
        erase_document(document, actor=actor)
    publish_document(document, actor=actor)
    assert delete_document(document, actor=actor).get_published_revision() is None
    with pytest.raises(ConflictError, match="Restore it first"):
        publish_document(document, actor=actor)
    assert restore_document(document, actor=actor).state == "draft"

    erase_document(delete_document(document, actor=actor), actor=actor)

    assert not Revision.objects.exists()
    with pytest.raises(ConflictError, match="permanently deleted"):
        edit_document(document, body="", actor=actor)


def test_bom_and_line_ending_differences_create_no_revision(document, actor):
    for newline in ("\r\n", "\r"):
        body = "\ufeff" + document.body.replace("\n", newline)
        assert edit_document(document, title=" Prices\t", body=body, actor=actor).revision == 1


@pytest.mark.parametrize(
    ("field", "text", "expected_error"),
    [
        ("title", " \n", "A title is required"),
        ("title", "x" * 201, "The limit is 200"),
        ("body", "a\0b", "NUL"),
        ("body", "a\ud800", "surrogate"),
        ("body", "x" * (MAX_BODY_LENGTH + 1), "The limit is 500,000"),
        (
            "body",
            " ".join(chr(0x4E00 + n % 400) + chr(0x4E00 + n // 400) for n in range(160_000)),
            "too many distinct words",
        ),
    ],
    ids=["blank", "long title", "NUL", "surrogate", "long body", "too many words"],
)
def test_invalid_text_raises_field_error(field, text, expected_error, document, actor):
    with pytest.raises(ValidationError) as exc_info:
        edit_document(document, **{field: text}, actor=actor)

    assert expected_error in exc_info.value.message_dict[field][0]
    assert Document.objects.get().revision == 1


def test_concurrent_edits_of_different_lines_are_merged(transactional_db, document, actor):
    edit = partial(edit_document, document, base=1, actor=actor)
    bodies = (document.body.replace(price, "free") for price in "345")

    run_concurrently(
        partial(edit, title="Sale"), *(partial(edit, title="Prices", body=body) for body in bodies)
    )

    document.refresh_from_db()
    assert (document.title, document.revision) == ("Sale", 5)
    assert document.body == "Tea: free\n\nCoffee: free\n\nCake: free\n"


def test_concurrent_edits_of_same_line_save_one_and_reject_others(
    transactional_db, document, actor
):
    edit = partial(edit_document, document, base=1, actor=actor)

    outcomes = run_concurrently(
        *(partial(edit, body=document.body.replace("3", price)) for price in "789")
    )

    (saved_document,) = (
        outcome for outcome in outcomes if not isinstance(outcome, StaleRevisionError)
    )
    assert Document.objects.get().body == saved_document.body


def test_edit_with_nonexistent_base_revision_is_rejected(document, actor):
    with pytest.raises(ValidationError, match="from 1 to 1"):
        edit_document(document, body="", base=7, actor=actor)
