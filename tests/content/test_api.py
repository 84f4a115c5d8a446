import hashlib

import pytest
from django.core.files.uploadedfile import SimpleUploadedFile

from content.models import Fact, MediaFile
from content.models.facts import MAX_FACTS
from content.models.media import MAX_MEDIA_BYTES
from tests.support.api import read_problem
from tests.support.domain import make_user
from tests.support.pages import count_queries


@pytest.fixture
def create_resource(api, project):
    def create_resource(kind, **fields):
        response = api.post(f"{kind}/", {"project": project.id, **fields})
        assert response.status_code == 201, response.json()
        return f"{kind}/{response.json()['id']}/"

    return create_resource


@pytest.fixture
def upload_file(api, project):
    def upload_file(filename, content, **fields):
        form = {"project": project.id, "file": SimpleUploadedFile(filename, content), **fields}
        return api.client.post("/api/v1/media/", form)

    return upload_file


def test_document_create_publish_edit_and_unpublish(api, create_resource):
    path = create_resource("documents", title="Prices", body="    Tea: 3\n")
    read_problem(api.get(f"{path}published/"), 404)

    assert api.post(f"{path}publish/").json()["state"] == "published"
    edited = api.patch(path, {"body": "Tea: 4\n"}).json()

    assert (edited["body"], edited["revision"], edited["published_revision"]) == ("Tea: 4\n", 2, 1)
    assert api.get(f"{path}published/").json()["body"] == "    Tea: 3\n"
    assert [row["number"] for row in api.list(f"{path}revisions/?limit=1")] == [2, 1]
    read_problem(api.post(f"{path}publish/", {"revision": 1}), 409)
    read_problem(api.patch(path, {"body": "Tea: 5\n", "revision": 1}), 409)
    assert api.post(f"{path}unpublish/").json()["state"] == "draft"


def test_get_response_is_accepted_as_patch_body(api, create_resource):
    path = create_resource("documents", title="Prices")

    saved = api.patch(path, {**api.get(path).json(), "title": "Sale"}).json()

    assert (saved["title"], saved["revision"]) == ("Sale", 2)


def test_state_field_change_is_rejected(api, create_resource, project):
    path = create_resource("documents", title="Prices")
    new = {"project": project.id, "title": "Sale", "state": "published"}

    for response in (api.patch(path, {"state": "published"}), api.post("documents/", new)):
        assert "publish/" in read_problem(response, 400)["errors"]["state"][0]


def test_deleted_document_is_listed_only_with_deleted_filter(api, create_resource):
    path = create_resource("documents", title="Prices")

    assert api.delete(path).status_code == 204

    read_problem(api.get(path), 404)
    assert (api.list("documents/"), len(api.list("documents/?state=deleted"))) == ([], 1)
    assert api.post(f"{path}restore/").json()["state"] == "draft"
    read_problem(api.post(f"{path}erase/"), 409)
    api.delete(path)
    assert api.post(f"{path}erase/").status_code == 204
    assert api.list("documents/?state=deleted") == []


def test_documents_can_be_searched(api, create_resource):
    create_resource("documents", title="Prices", body="Bicycles cost less.")
    create_resource("documents", title="Hours")

    assert [row["title"] for row in api.list("documents/?q=bicycle")] == ["Prices"]


def test_viewer_is_read_only_and_non_member_gets_404(
    make_api_client, make_member, create_resource, upload_file, project
):
    document, fact = (
        create_resource("documents", title="Prices"),
        create_resource("facts", key="tea", value=3),
    )
    media = f"media/{upload_file('a.txt', b'a').json()['id']}/"
    viewer, outsider = make_api_client(make_member("viewer")), make_api_client(make_user())

    for path in (document, f"{document}revisions/", media, f"{media}download/"):
        assert (viewer.get(path).status_code, outsider.get(path).status_code) == (200, 404)
    for caller, status in ((viewer, 403), (outsider, 404)):
        for path in (document, fact, media):
            read_problem(caller.delete(path), status)
        read_problem(caller.post(f"{document}publish/"), status)
        read_problem(caller.post("documents/", {"project": project.id, "title": "A"}), status)
    assert [outsider.list(f"{kind}/") for kind in ("documents", "media", "facts")] == [[], [], []]


def test_lists_use_constant_query_count(api, create_resource, upload_file):
    def add_rows_and_count_queries(name):
        (
            create_resource("documents", title=name),
            create_resource("facts", key=name, value=1),
            upload_file(name, b""),
        )
        kinds = ("documents", "media", "facts")
        return [count_queries(api.client, f"/api/v1/{kind}/") for kind in kinds]

    assert (
        add_rows_and_count_queries("a")
        == add_rows_and_count_queries("b")
        == add_rows_and_count_queries("c")
    )


def test_media_download_is_byte_identical_sandboxed_attachment(api, upload_file):
    content = b"<script>alert(1)</script>\r\n\0\xff"
    media = upload_file("page.html", content).json()

    response = api.get(f"media/{media['id']}/download/")

    assert (media["size"], media["sha256"]) == (len(content), hashlib.sha256(content).hexdigest())
    assert b"".join(response.streaming_content) == content
    assert response["Content-Type"] == "application/octet-stream"
    assert response["Content-Disposition"] == 'attachment; filename="page.html"'
    assert "sandbox" in response["Content-Security-Policy"]


def test_deleting_file_preserves_another_with_same_contents(api, upload_file):
    first, second = (upload_file("a.txt", b"same").json()["id"] for _ in range(2))

    assert api.delete(f"media/{first}/").status_code == 204

    assert b"".join(api.get(f"media/{second}/download/").streaming_content) == b"same"


@pytest.mark.parametrize(
    ("filename", "expected"),
    [
        ("C:\\Users\\Public\\plan.pdf", "plan.pdf"),
        ("../../plan.pdf", "plan.pdf"),
        ("cafe\u0301\r\n menu.pdf", "caf\xe9 menu.pdf"),
        ("Q: and A.txt", "Q: and A.txt"),
    ],
)
def test_filename_is_stripped_of_directories(filename, expected, upload_file):
    assert upload_file("a", b"", name=filename).json()["name"] == expected


def test_oversized_upload_is_rejected(upload_file):
    problem = read_problem(upload_file("big.bin", bytes(MAX_MEDIA_BYTES + 1)), 400)

    assert "limit of 50 MB" in problem["errors"]["file"][0]
    assert not MediaFile.objects.exists()


def test_fact_is_replaced_by_key_and_preserves_any_json(api, create_resource, project):
    path = create_resource("facts", key="on call", value=None)
    value = {"z": "a\0\ud800", "a": [10**30, 1.0]}

    response = api.post("facts/", {"project": project.id, "key": "on call", "value": value})

    assert response.status_code == 200
    assert list(api.get(path).json()["value"].items()) == list(value.items())
    assert api.delete(path).status_code == 204
    assert api.list("facts/") == []


def test_project_facts_are_limited_in_size_and_count(api, create_resource, project):
    def set_fact(key, value):
        return api.post("facts/", {"project": project.id, "key": key, "value": value})

    create_resource("facts", key="a", value="x" * 200_000)
    assert "256 KB" in read_problem(set_fact("b", "x" * 100_000), 400)["errors"]["value"][0]
    Fact.objects.bulk_create(Fact(project=project, key=n, size=1) for n in range(MAX_FACTS - 1))

    assert "1,000 facts" in read_problem(set_fact("b", 1), 400)["errors"]["key"][0]
    assert set_fact("a", "y" * 250_000).status_code == 200
