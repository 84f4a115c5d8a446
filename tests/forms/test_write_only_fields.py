import pytest
from django.urls import reverse

from billing.models import LanguageModel
from common.secrets import decrypt
from connections.actions.connections import build_basic_header, create_connection
from connections.models import BoundSecret, HttpEndpoint, McpServer
from staff.admin.base import build_url
from tests.forms.cases import CREATE_CASES, EDIT_CASES
from tests.support.api import read_problem
from tests.support.html_forms import fetch_form, get_form
from tests.support.pages import read_text

URL, NEW_URL = "https://git.example.com/acme", "https://other.example.com/"
OTHER_HEADER = {"X-Tenant": "tenant-secret"}
HEADER_LINE = "X-Key: typed-secret"


@pytest.fixture
def secret(project, actor):
    fields = {"name": "git", "url": URL, "username": "ci", "password": "old:password"}
    return create_connection(
        BoundSecret, project, fields | {"secret_headers": OTHER_HEADER}, actor=actor
    )


@pytest.fixture(params=["page", "api"])
def edit_secret(request, client, api, secret):
    """Return a function that saves `fields` and returns the stored headers."""

    def save_fields(**fields):
        if request.param == "api":
            api.patch(f"secrets/{secret.id}/", fields)
        else:
            fetch_form(client, f"/secrets/{secret.id}/edit/", "url").submit(client, **fields)
        return BoundSecret.objects.get().decrypt_headers()

    return save_fields


def test_new_password_preserves_username_and_other_headers(edit_secret):
    expected = build_basic_header("ci", "new-password") | OTHER_HEADER
    assert edit_secret(password="new-password") == expected


def test_new_username_preserves_password_and_other_headers(edit_secret):
    assert edit_secret(username="bot") == build_basic_header("bot", "old:password") | OTHER_HEADER


def test_new_url_never_receives_stored_password_or_headers(edit_secret, secret):
    assert edit_secret(url=NEW_URL, username="bot") == secret.decrypt_headers()
    assert BoundSecret.objects.get().url == URL


def test_api_url_change_clears_omitted_secrets(api, secret):
    api.patch(f"secrets/{secret.id}/", {"url": NEW_URL, "password": "new-password"})

    assert BoundSecret.objects.get().decrypt_headers() == build_basic_header("ci", "new-password")


@pytest.mark.parametrize(
    ("model", "route"),
    [(HttpEndpoint, "endpoint"), (McpServer, "mcp_server"), (BoundSecret, "secret")],
)
@pytest.mark.parametrize(
    ("correction", "expected"),
    [({"secret_headers": HEADER_LINE}, {"X-Key": "typed-secret"}), ({"remove_secrets": "on"}, {})],
)
def test_new_url_requires_secrets_or_their_removal(
    client, make_connection, start_http_server, model, route, correction, expected
):
    new_url = start_http_server().url
    connection = make_connection(model, URL, secret_headers=OTHER_HEADER)
    form = fetch_form(client, reverse(f"{route}_edit", args=[connection.id]), "url")

    response = form.submit(client, url=new_url)
    assert "Enter X-Tenant again" in read_text(response)
    connection.refresh_from_db()
    assert (connection.url, connection.decrypt_headers()) == (URL, OTHER_HEADER)

    get_form(response, "url").submit(client, **correction)
    connection.refresh_from_db()
    assert (connection.url, connection.decrypt_headers()) == (new_url, expected)


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({}, build_basic_header("ci", "old:password")),
        ({"remove_secrets": "on"}, {}),
        (
            {"secret_headers": f"{HEADER_LINE}\nauthorization: Bearer new-token"},
            {"authorization": "Bearer new-token"},
        ),
    ],
)
def test_new_headers_preserve_password_unless_replaced_or_removed(
    client, secret, changes, expected
):
    form = fetch_form(client, f"/secrets/{secret.id}/edit/", "url")

    form.submit(client, **{"secret_headers": HEADER_LINE} | changes)

    assert BoundSecret.objects.get().decrypt_headers() == expected | {"X-Key": "typed-secret"}


def test_new_url_and_headers_also_require_password(client, secret):
    form = fetch_form(client, f"/secrets/{secret.id}/edit/", "url")

    response = form.submit(client, url=NEW_URL, secret_headers=HEADER_LINE)

    assert "Enter the password again" in read_text(response)
    assert BoundSecret.objects.get().url == URL


def test_new_url_and_password_also_require_other_headers(client, secret):
    form = fetch_form(client, f"/secrets/{secret.id}/edit/", "url")
    changes = {"url": NEW_URL, "password": "new-password"}

    assert "Enter X-Tenant again" in read_text(form.submit(client, **changes))
    assert BoundSecret.objects.get().url == URL

    form.submit(client, **changes, secret_headers=HEADER_LINE)
    expected = build_basic_header("ci", "new-password") | {"X-Key": "typed-secret"}
    assert BoundSecret.objects.get().decrypt_headers() == expected


@pytest.mark.parametrize("change", [{"url": NEW_URL}, {"provider": "openai"}])
@pytest.mark.parametrize(
    ("correction", "expected_key"), [({"key": "new-key"}, "new-key"), ({"remove_key": "on"}, "")]
)
def test_new_model_destination_requires_key_or_its_removal(
    client, connect_model, change, correction, expected_key
):
    url = build_url(LanguageModel, "change", connect_model().id)
    fetch_form(client, url, "key").submit(client, key="old-key")

    response = fetch_form(client, url, "key").submit(client, **change)
    assert "Enter the key again" in read_text(response)
    assert not LanguageModel.objects.filter(**change).exists()
    assert decrypt(LanguageModel.objects.get().encrypted_key) == "old-key"

    get_form(response, "key").submit(client, **correction)
    assert decrypt(LanguageModel.objects.get(**change).encrypted_key) == expected_key


def test_password_alone_does_not_replace_bearer_token(edit_secret, api, secret):
    bearer = {"authorization": "Bearer old-token"}
    api.patch(f"secrets/{secret.id}/", {"secret_headers": bearer})

    assert edit_secret(password="new-password") == bearer
    expected = build_basic_header("ci", "new-password")
    assert edit_secret(username="ci", password="new-password") == expected


def test_username_can_be_removed_explicitly(client, api, secret):
    api.patch(f"secrets/{secret.id}/", {"username": ""})
    expected = build_basic_header("", "old:password") | OTHER_HEADER
    assert BoundSecret.objects.get().decrypt_headers() == expected

    form = fetch_form(client, f"/secrets/{secret.id}/edit/", "url")
    form.submit(client, remove_secrets="on", password="new-password")
    assert BoundSecret.objects.get().decrypt_headers() == build_basic_header("", "new-password")


def test_undecryptable_credentials_require_full_replacement(api, secret, settings):
    settings.ENCRYPTION_KEY, path = "another key", f"secrets/{secret.id}/"

    assert "Enter both" in str(read_problem(api.patch(path, {"password": "new-password"}), 400))
    assert api.patch(path, {"username": "ci", "password": "new-password"}).status_code == 200


def test_new_bound_secret_requires_value(client, project):
    form = fetch_form(client, f"/projects/{project.id}/secrets/new/", "url")

    assert "Enter a password or token" in read_text(form.submit(client, name="git", url=URL))
    assert not BoundSecret.objects.exists()


@pytest.mark.parametrize(
    ("form_name", "secret_field", "invalid_field"),
    [
        ("secret_create", "password", "url"),
        ("secret_create", "secret_headers", "name"),
        ("secret_edit", "password", "url"),
        ("endpoint_create", "secret_headers", "url"),
        ("endpoint_edit", "secret_headers", "timeout_seconds"),
        ("mcp_server_create", "secret_headers", "name"),
        ("mcp_server_edit", "secret_headers", "url"),
        ("webhook_create", "secret", "event_type"),
        ("billing_languagemodel_add", "key", "max_output_tokens"),
        ("billing_languagemodel_change", "key", "input_rate"),
    ],
)
def test_secret_discarded_by_form_error_is_required_again(
    client, ids, form_name, secret_field, invalid_field
):
    case = (CREATE_CASES | EDIT_CASES)[form_name]
    form = fetch_form(client, case.page.format(**ids), secret_field)
    if form_name in CREATE_CASES:
        form.values |= {name: [value.format(**ids)] for name, value in case.values.items()}
    entered_secret = {
        secret_field: HEADER_LINE if secret_field == "secret_headers" else "typed-secret-" * 3
    }
    correction = {invalid_field: form.values[invalid_field]}

    response = form.submit(client, **entered_secret, **{invalid_field: "not valid"})
    assert "typed-secret" not in response.text
    for _ in range(2):
        response = get_form(response, secret_field).submit(client, **correction)
        assert "Enter this again" in read_text(response)

    secrets = {"password": "a-password"} | entered_secret
    assert "Enter this again" not in get_form(response, secret_field).submit(client, **secrets).text


def test_password_is_not_stored_for_concurrently_changed_url(client, api, secret):
    stale_form = fetch_form(client, f"/secrets/{secret.id}/edit/", "url")
    api.patch(f"secrets/{secret.id}/", {"url": NEW_URL})

    assert NEW_URL in read_text(stale_form.submit(client, password="new-password"))
    assert BoundSecret.objects.get().decrypt_headers() == {}


def test_stale_model_form_neither_clears_nor_redirects_key(client, connect_model):
    url = build_url(LanguageModel, "change", connect_model().id)
    stale_form = fetch_form(client, url, "key")
    fetch_form(client, url, "key").submit(client, url=NEW_URL, key="second-key")

    assert "after you opened the page" in read_text(stale_form.submit(client, key="third-key"))
    stale_form.submit(client, output_rate="20")

    model = LanguageModel.objects.get()
    assert (model.url, decrypt(model.encrypted_key), model.output_rate) == (
        NEW_URL,
        "second-key",
        20,
    )
