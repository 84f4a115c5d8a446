import re

import pytest
from django.core.files.uploadedfile import SimpleUploadedFile

from content.actions.documents import create_document, edit_document, publish_document
from content.actions.facts import set_fact
from content.models import Document, Fact, MediaFile
from tests.support.media import add_media
from tests.support.pages import count_queries, read_text
from tests.support.triggers import consume_all_events


@pytest.fixture
def document(project, actor):
    return create_document(project, "Prices", "Tea: 3\n\nCake: 5\n", actor=actor)


@pytest.fixture
def url(document):
    return f"/documents/{document.id}/"


def test_conflicting_edit_redisplays_form_with_both_changes(editor_client, document, url, actor):
    edit_document(document, title="Sale", body="Tea: 1\n\nCake: 5\n", actor=actor)
    form_data = {"title": "Prices", "body": "Tea: 9\r\n\r\nCake: 5\r\n", "base": 1}

    response = editor_client.post(f"{url}edit/", form_data)

    assert f"Not saved yet. {actor.name} changed the same lines" in read_text(response)
    assert "+Tea: 1" in read_text(response)
    initial_data = response.context["form"].initial
    assert initial_data == {"title": "Sale", "body": "Tea: 9\n\nCake: 5\n", "base": 2}
    assert "Saved as revision 3" in read_text(
        editor_client.post(f"{url}edit/", initial_data, follow=True)
    )
    assert document.revisions.get(number=2).body.startswith("Tea: 1")


def test_edit_of_concurrently_deleted_document_preserves_input(editor_client, url):
    editor_client.post(f"{url}delete/")

    text = read_text(
        editor_client.post(f"{url}edit/", {"title": "A", "body": "My work", "base": 1})
    )

    assert "Restore it first" in text
    assert "My work" in text


def test_publish_rejects_stale_revision(editor_client, document, url, actor):
    edit_document(document, body="Unseen", actor=actor)

    response = editor_client.post(f"{url}publish/", {"revision": 1}, HTTP_REFERER=url, follow=True)

    assert "now at revision 2" in read_text(response)
    assert Document.objects.get().state == "draft"


def test_revert_copies_earlier_revision_to_draft(editor_client, document, url, actor):
    edit_document(document, title="Sale", body="", actor=actor)

    editor_client.post(f"{url}revisions/1/revert/")

    assert Document.objects.values_list("title", "body", "revision").get() == (
        "Prices",
        document.body,
        3,
    )
    assert editor_client.get(f"{url}revisions/{10**30}/").status_code == 404


def test_document_text_is_escaped(viewer_client, project, actor):
    body = "<img src=x onerror=alert(1) zebra [a](javascript:alert(1))"
    document = create_document(project, "<script>alert(1)</script>", body, actor=actor)

    for path in (f"/documents/{document.id}/", "/documents/?q=zebra"):
        page = viewer_client.get(path).text
        assert "&lt;script&gt;" in page
        assert not [
            part for part in ("<script>alert", "<img src=x", '="javascript') if part in page
        ]


def test_viewer_is_read_only_and_non_member_gets_404(
    viewer_client, outsider_client, project, actor, url
):
    media = f"/media/{add_media(project, 'plan.pdf', [b'a'], actor=actor).id}/"
    fact = f"/facts/{set_fact(project, 'oolong', 3, actor=actor).id}/"
    changes = [f"{url}{verb}/" for verb in ("edit", "publish", "unpublish", "delete", "restore")]
    changes += [f"{url}erase/", f"{url}revisions/1/revert/", f"{media}delete/", f"{fact}delete/"]
    changes += [f"{fact}edit/", "/documents/new/", "/media/", "/facts/"]

    for path in (url, f"{url}revisions/", f"{url}revisions/1/", f"{media}download/"):
        assert (viewer_client.get(path).status_code, outsider_client.get(path).status_code) == (
            200,
            404,
        )
    for path in changes:
        for client, status in ((viewer_client, 403), (outsider_client, 404)):
            form = {"project": project.id, "title": "A", "key": "a", "value": "1"}
            response = client.post(path, {**form, "file": SimpleUploadedFile("a", b"a")})
            assert response.status_code == status, path
    for kind, name in (("documents", "Prices"), ("media", "plan.pdf"), ("facts", "oolong")):
        assert name in read_text(viewer_client.get(f"/{kind}/"))
        assert name not in read_text(outsider_client.get(f"/{kind}/?project={project.id}"))


def test_lists_use_constant_query_count(owner_client, project, actor, document, url):
    def add_rows_and_count_queries(name):
        create_document(project, "Tea", name, actor=actor)
        edit_document(document, body=name, actor=actor)
        add_media(project, name, [], actor=actor)
        set_fact(project, name, 1, actor=actor)
        paths = ("/documents/", "/documents/?q=tea", f"{url}revisions/", "/media/", "/facts/")
        return [count_queries(owner_client, path) for path in paths]

    assert (
        add_rows_and_count_queries("a")
        == add_rows_and_count_queries("b")
        == add_rows_and_count_queries("c")
    )


def test_rejected_file_does_not_block_other_uploads(editor_client, project):
    files = [SimpleUploadedFile(name, b"a") for name in ("é" * 200, "plan.pdf")]

    response = editor_client.post("/media/", {"project": project.id, "file": files}, follow=True)

    assert "limit of 255 bytes" in read_text(response)
    assert MediaFile.objects.get().name == "plan.pdf"


@pytest.mark.parametrize(
    ("key", "value", "expected_error"),
    [("a/b", "1", "Use letters"), ("a", "Monday", "is not valid JSON")],
)
def test_invalid_fact_shows_error(key, value, expected_error, editor_client, project):
    response = editor_client.post("/facts/", {"project": project.id, "key": key, "value": value})

    assert expected_error in read_text(response)
    assert not Fact.objects.exists()


def test_document_links_to_decisions_for_its_events(
    owner_client, make_agent, document, url, project, actor
):
    make_agent(events=["document.published"])
    for published_document in (document, create_document(project, "Another", actor=actor)):
        publish_document(published_document, actor=actor)
    consume_all_events()

    (link,) = re.findall('href="([^"]+)">Trigger decisions', owner_client.get(url).text)

    assert [row.subject for row in owner_client.get(link).context["page"].rows] == [
        str(document.id)
    ]
