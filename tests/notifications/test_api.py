import pytest

from audit.models import Entry
from notifications.models import NotificationEndpoint
from tests.support.api import read_problem

ENDPOINT_FIELDS = {
    "name": "Alerts",
    "url": "https://example.com/T0/hidden",
    "topics": ["run.failed"],
}


def test_endpoint_lifecycle_never_exposes_url(api, project):
    endpoint = api.post("receivers/", ENDPOINT_FIELDS | {"project": project.id}).json()
    path = f"receivers/{endpoint['id']}/"
    assert (endpoint["host"], endpoint["secret"][:6]) == ("example.com", "whsec_")
    assert api.post(f"{path}secret/").json()["secret"] != endpoint["secret"]

    delivery = api.post(f"{path}test/").json()
    read_problem(api.post(f"{path}test/"), 409)
    assert api.list(f"{path}deliveries/") == [delivery]
    assert api.post(f"{path}deliveries/{delivery['id']}/retry/").status_code == 202
    assert api.patch(path, {"enabled": False}).json()["enabled"] is False

    stored_text = str(
        [api.list("receivers/"), *NotificationEndpoint.objects.values(), *Entry.objects.values()]
    )
    assert "hidden" not in stored_text
    assert "whsec_" not in stored_text
    assert api.delete(path).status_code == 204
    assert Entry.objects.filter(action__startswith="receiver.", actor_kind="token").count() == 4


@pytest.mark.parametrize(
    ("field", "value"),
    [
        ("url", "ftp://example.com/"),
        ("url", "https://user:password@example.com/"),
        ("url", "https://example.com/\ud800"),
        ("url", f"https://{'x' * 300}/"),
        ("topics", []),
        ("topics", ["run.exploded"]),
        ("topics", ["invoice.issued"]),
        ("project", None),
    ],
)
def test_invalid_endpoint_returns_field_error(api, project, field, value):
    response = api.post("receivers/", ENDPOINT_FIELDS | {"project": project.id, field: value})
    assert [name.split(".")[0] for name in read_problem(response, 400)["errors"]] == [field]


def test_organization_endpoints_require_billing_access(
    api, make_api_client, owner, organization, make_member
):
    body = ENDPOINT_FIELDS | {"organization": organization.id, "topics": ["invoice.issued"]}
    path = f"receivers/{api.post('receivers/', body).json()['id']}/"
    scoped_client, approver = (
        make_api_client(owner, ["attention.approve"]),
        make_api_client(make_member("approver")),
    )
    assert scoped_client.list("receivers/") == approver.list("receivers/") == []
    assert (scoped_client.get(path).status_code, approver.get(path).status_code) == (403, 404)
    read_problem(scoped_client.post("receivers/", body), 403)
