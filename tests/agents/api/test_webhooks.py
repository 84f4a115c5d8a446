import hmac
import json
from datetime import timedelta
from functools import partial
from urllib.parse import urlencode

import pytest
import standardwebhooks
from django.test import Client
from django.utils import timezone

from agents.models import Webhook
from audit.models import Entry
from content.models import Event
from tests.support.api import read_problem
from tests.support.concurrency import run_concurrently
from tests.support.domain import update_fields
from tests.support.triggers import consume_all_events

SCHEMES = ["standard", "github", "stripe", "slack", "header"]
FORM_CONTENT_TYPE = "application/x-www-form-urlencoded"


@pytest.fixture
def make_webhook(api, project):
    def create_webhook(scheme="header", **fields):
        fields = {"name": "Shop", "event_type": "shop", "scheme": scheme, **fields}
        response = api.post("webhooks/", {"project": project.id, **fields})
        assert response.status_code == 201, response.content
        return response.json()

    return create_webhook


def build_signed_headers(webhook, body, id="first", age=timedelta()):
    """Return the authentication headers that a sender would add for the scheme of `webhook`."""
    secret, sent_at = webhook["secret"], timezone.now() - age
    match webhook["scheme"]:
        case "standard":
            signature = standardwebhooks.Webhook(secret).sign(id, sent_at, body)
            timestamp = str(int(sent_at.timestamp()))
            return {
                "webhook-id": id,
                "webhook-timestamp": timestamp,
                "webhook-signature": signature,
            }
        case "github":
            digest = hmac.new(secret.encode(), body, "sha256").hexdigest()
            metadata_headers = {"X-GitHub-Delivery": id, "X-GitHub-Event": "issues"}
            return {"X-Hub-Signature-256": f"sha256={digest}", **metadata_headers}
        case "stripe":
            timestamp = int(sent_at.timestamp())
            digest = hmac.new(secret.encode(), b"%d.%b" % (timestamp, body), "sha256").hexdigest()
            return {"Stripe-Signature": f"t={timestamp},v1={digest},v0={'0' * 64}"}
        case "slack":
            timestamp = int(sent_at.timestamp())
            digest = hmac.new(
                secret.encode(), b"v0:%d:%b" % (timestamp, body), "sha256"
            ).hexdigest()
            return {
                "X-Slack-Request-Timestamp": str(timestamp),
                "X-Slack-Signature": f"v0={digest}",
            }
    return {webhook["header"]: secret, "Idempotency-Key": id}


def post_delivery(webhook, body=b"{}", headers=None, content_type="application/json", **options):
    headers = build_signed_headers(webhook, body, **options) if headers is None else headers
    client = Client(enforce_csrf_checks=True)
    return client.post(webhook["url"], body, content_type, headers=headers)


@pytest.mark.parametrize("scheme", ["standard", "github", "header"])
def test_duplicate_signed_delivery_fires_once(scheme, make_webhook, make_agent):
    webhook, agent = make_webhook(scheme), make_agent(events=["shop*"])

    responses = [post_delivery(webhook, b'{"order": 7}', id=id) for id in ("a", "a", "b")]
    consume_all_events()

    assert [response.status_code for response in responses] == [202, 200, 202]
    assert responses[1].json() == {"event": None, "duplicate": True}
    assert [(run.trigger, run.input) for run in agent.runs.all()] == [("webhook", {"order": 7})] * 2


@pytest.mark.parametrize("scheme", SCHEMES)
def test_unauthenticated_delivery_is_rejected_and_reason_is_recorded(scheme, make_webhook, api):
    webhook, other = make_webhook(scheme), make_webhook(scheme)
    malformed_headers = dict.fromkeys(build_signed_headers(webhook, b"{}"), "é,=")

    for headers in ({}, malformed_headers, build_signed_headers(other, b"{}")):
        problem = read_problem(post_delivery(webhook, headers=headers), 403)

    assert api.get(f"webhooks/{webhook['id']}/").json()["refusal"] == problem["detail"]
    assert not Event.objects.exists()


@pytest.mark.parametrize("scheme", ["standard", "github", "stripe", "slack"])
def test_tampered_body_is_rejected(scheme, make_webhook):
    webhook = make_webhook(scheme)

    read_problem(
        post_delivery(webhook, b'{"a": 2}', build_signed_headers(webhook, b'{"a": 1}')), 403
    )


def test_expired_standard_delivery_is_rejected(make_webhook):
    response = post_delivery(make_webhook("standard"), age=timedelta(minutes=6))

    assert "too old" in read_problem(response, 403)["detail"]


@pytest.mark.parametrize("scheme", ["stripe", "slack"])
@pytest.mark.parametrize("minutes", [6, -6])
def test_timestamp_outside_tolerance_is_rejected(scheme, minutes, make_webhook):
    response = post_delivery(make_webhook(scheme), age=timedelta(minutes=minutes))

    assert "300 seconds from the server's clock" in read_problem(response, 403)["detail"]


def test_svix_headers_are_verified_and_deduplicated_by_signed_id(make_webhook):
    webhook = make_webhook("standard")
    standard = build_signed_headers(webhook, b"{}")
    svix = {name.replace("webhook", "svix"): value for name, value in standard.items()}
    requests = [svix, svix | {"webhook-id": "unsigned"}, standard, svix | {"svix-id": "unsigned"}]

    statuses = [post_delivery(webhook, headers=headers).status_code for headers in requests]

    assert statuses == [202, 200, 200, 403]


@pytest.mark.parametrize(
    ("scheme", "id_field", "data", "expected_type"),
    [
        ("stripe", "id", {"type": "invoice.paid"}, "shop.invoice.paid"),
        ("slack", "event_id", {"type": "event_callback", "event": {"type": "pin"}}, "shop.pin"),
    ],
)
def test_retry_with_new_signature_is_duplicate(scheme, id_field, data, expected_type, make_webhook):
    webhook = make_webhook(scheme)
    bodies = [json.dumps(data | {id_field: event_id}).encode() for event_id in "aab"]

    responses = [
        post_delivery(webhook, body, age=timedelta(minutes=index))
        for index, body in enumerate(bodies)
    ]

    assert [response.status_code for response in responses] == [202, 200, 202]
    assert [event.type for event in Event.objects.all()] == [expected_type] * 2


def test_stripe_accepts_any_v1_signature_but_not_v0(make_webhook):
    webhook = make_webhook("stripe", type_field="type")
    timestamp, signature, _ = build_signed_headers(webhook, b"{}")["Stripe-Signature"].split(",")
    rotated = f"{timestamp},v1={'f' * 64},{signature}"
    downgraded = f"{timestamp},{signature.replace('v1', 'v0')}"

    assert post_delivery(webhook, headers={"Stripe-Signature": rotated}).status_code == 202
    read_problem(post_delivery(webhook, headers={"Stripe-Signature": downgraded}), 403)


def test_slack_url_verification_requires_signature_and_creates_no_event(make_webhook):
    webhook = make_webhook("slack")
    body = b'{"token": "x", "challenge": "3eZb", "type": "url_verification"}'

    response = post_delivery(webhook, body)

    assert (response.status_code, response.json()) == (200, {"challenge": "3eZb"})
    read_problem(post_delivery(webhook, body, headers={}), 403)
    assert not Event.objects.exists()
    assert post_delivery(make_webhook("github"), body).status_code == 202


COMMAND = {"command": "/deploy", "text": "café & more", "enterprise_id": ""}


@pytest.mark.parametrize(
    ("fields", "expected_events"),
    [
        (COMMAND, [("shop./deploy", COMMAND)]),
        ({"payload": '{"type": "shortcut"}'}, [("shop.shortcut", {"type": "shortcut"})]),
        ({"ssl_check": "1", "token": "x"}, []),
    ],
)
def test_slack_form_returns_empty_200_and_is_deduplicated(fields, expected_events, make_webhook):
    webhook, body = make_webhook("slack"), urlencode(fields).encode()
    headers = build_signed_headers(webhook, body)

    responses = [post_delivery(webhook, body, headers, FORM_CONTENT_TYPE) for _ in range(2)]

    assert [(response.status_code, response.content) for response in responses] == [(200, b"")] * 2
    assert [(event.type, event.data) for event in Event.objects.all()] == expected_events


def test_concurrent_duplicate_deliveries_create_one_event(transactional_db, make_webhook):
    responses = run_concurrently(*[partial(post_delivery, make_webhook())] * 3)

    assert sorted(response.status_code for response in responses) == [200, 200, 202]


def test_deduplication_requires_delivery_id_and_is_per_webhook(make_webhook):
    webhook = make_webhook(header="Authorization")
    for _ in range(2):
        post_delivery(webhook, headers={"Authorization": f"Bearer {webhook['secret']}"})
        post_delivery(make_webhook())

    assert Event.objects.count() == 4


@pytest.mark.parametrize("data", [None, 0, "text", [1, {"a": "\0\ud800"}], {"type": {"a": 1}}])
def test_any_json_value_is_accepted(data, make_webhook):
    webhook = make_webhook(type_field="type", subject_field="a")

    post_delivery(webhook, b"\xef\xbb\xbf" + json.dumps(data).encode(), content_type="text/plain")

    assert (Event.objects.get().type, Event.objects.get().data) == ("shop.other", data)


@pytest.mark.parametrize(
    ("body", "status"),
    [
        (b"", 400),
        (b"\xff", 400),
        (b"NaN", 400),
        (b"1e999", 400),
        (b"9" * 5000, 400),
        (b"[" * 100_000, 400),
        (b'"%b"' % (b"x" * 1_100_000), 400),
        (b" " * 9_000_000, 413),
    ],
    ids=range(8),
)
def test_invalid_or_oversized_json_body_is_rejected(body, status, make_webhook):
    read_problem(post_delivery(make_webhook(), body), status)


def test_github_form_payload_sets_event_type_subject_and_data(make_webhook):
    webhook = make_webhook("github", type_field="action", subject_field="issue.id")
    data = {"action": "opened", "issue": {"id": 42, "title": "Café & more"}}
    body = urlencode({"payload": json.dumps(data)}).encode()

    post_delivery(webhook, body, content_type=FORM_CONTENT_TYPE)

    event = Event.objects.get()
    assert (event.type, event.subject, event.data) == ("shop.issues.opened", "42", data)


def test_long_subjects_remain_distinct(make_webhook):
    webhook = make_webhook(subject_field="id")
    for suffix in "aab":
        body = json.dumps({"id": "x" * 300 + suffix}).encode()
        post_delivery(webhook, body, {webhook["header"]: webhook["secret"]})

    assert len({event.subject for event in Event.objects.all()}) == 2


def test_secret_is_returned_once_encrypted_and_rotatable(make_webhook, api):
    old = make_webhook(secret=" issued-by-the-sender\n")
    assert old["secret"] == "issued-by-the-sender"
    stored = [api.list("webhooks/"), *Webhook.objects.values(), *Entry.objects.values()]
    assert old["secret"] not in str(stored)

    new = old | api.post(f"webhooks/{old['id']}/secret/").json()

    assert [post_delivery(webhook).status_code for webhook in (old, new)] == [403, 202]


@pytest.mark.parametrize(
    "invalid_fields",
    [
        {"event_type": "document"},
        {"event_type": "document.published"},
        {"secret": "short"},
        {"secret": "long-enough-but-not-base64"},
        {"header": "Two words"},
    ],
)
def test_invalid_setting_returns_field_error(invalid_fields, api, project):
    fields = {"project": project.id, "name": "Shop", "event_type": "shop"}

    assert list(
        read_problem(api.post("webhooks/", fields | invalid_fields), 400)["errors"]
    ) == list(invalid_fields)


def test_delivery_is_rejected_if_webhook_or_runtime_is_unavailable(make_webhook, api, organization):
    webhook = make_webhook()
    path = f"webhooks/{webhook['id']}/"

    api.patch(path, {"enabled": False})
    read_problem(post_delivery(webhook), 409)
    api.patch(path, {"enabled": True})
    update_fields(organization, runtime_enabled=False)
    read_problem(post_delivery(webhook), 404)
    update_fields(organization, runtime_enabled=True)
    assert api.delete(path).status_code == 204
    read_problem(post_delivery(webhook), 404)

    entries = Entry.objects.filter(action__startswith="webhook.").order_by("number")
    assert [entry.action[8:] for entry in entries] == ["created", "edited", "edited", "deleted"]


def test_editor_can_read_but_not_modify_webhooks(
    make_webhook, make_api_client, make_member, project
):
    path, editor = f"webhooks/{make_webhook()['id']}/", make_api_client(make_member("editor"))
    fields = {"project": project.id, "name": "Mine", "event_type": "mine"}

    assert editor.get(path).status_code == 200
    for response in (
        editor.post("webhooks/", fields),
        editor.patch(path, {"name": "Mine"}),
        editor.post(f"{path}secret/"),
        editor.delete(path),
    ):
        read_problem(response, 403)
