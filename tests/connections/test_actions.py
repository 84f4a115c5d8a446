"""Tests of saving connections and building endpoint requests. No request is sent."""

from urllib.parse import unquote

import pytest
from django.core.exceptions import ValidationError
from hypothesis import given, settings
from hypothesis import strategies as st

from agents.tools.base import build_parameters_schema
from audit.models import Entry
from common.errors import ConflictError
from common.outbound import OutboundBlockedError, parse_url
from connections.actions.connections import delete_connection, edit_connection
from connections.actions.endpoints import build_endpoint_request, encode_body
from connections.models import BoundSecret, HttpEndpoint, McpServer

URL = "https://desk.example.com/tickets"
SECRET = {"Authorization": "Bearer sk-0123456789"}


@pytest.mark.parametrize("kind", [HttpEndpoint, McpServer, BoundSecret])
def test_secrets_are_encrypted_preserved_on_edit_and_cleared_on_url_change(
    kind, make_connection, actor
):
    connection = make_connection(kind, URL, secret_headers=SECRET)
    assert "sk-0123456789" not in repr(list(kind.objects.values()))

    assert edit_connection(connection, {"url": URL}, actor=actor).decrypt_headers() == SECRET
    with_new_url = edit_connection(connection, {"url": f"{URL}/other"}, actor=actor)
    assert (with_new_url.decrypt_headers(), with_new_url.secret_header_names) == ({}, [])
    with_new_secret = edit_connection(
        connection, {"url": URL, "secret_headers": SECRET}, actor=actor
    )
    assert with_new_secret.decrypt_headers() == SECRET
    delete_connection(connection, actor=actor)
    with pytest.raises(ConflictError, match="has been deleted"):
        edit_connection(connection, {"url": URL}, actor=actor)

    entries = [entry for entry in Entry.objects.order_by("created_at") if "host" in entry.data]
    verbs = [entry.action.partition(".")[2] for entry in entries]
    assert verbs == ["created", "edited", "edited", "deleted"]
    assert entries[1].data["changed"] == ["secret_headers", "url"]
    assert "sk-0123456789" not in repr([entry.data for entry in entries])


INVALID_FIELD_CASES = [
    ({"name": "Close Ticket"}, "name", "lowercase"),
    ({"name": "crm"}, "name", "already named crm"),
    ({"url": "desk.example.com"}, "url", "must begin with"),
    ({"url": "https://me:pw@desk.example.com/"}, "url", "username or password"),
    ({"url": "https://{host}.example.com/"}, "url", "no valid host"),
    ({"url": URL + "?id={id}"}, "url", "only in the path"),
    ({"url": URL + "/{id}"}, "url", "not a required argument"),
    (
        {"url": URL + "/../{id}", "parameters": build_parameters_schema({"id": {}})},
        "url",
        ". or .. segment",
    ),
    ({"parameters": []}, "parameters", '"type": "object"'),
    ({"parameters": {"type": "object", "required": 1}}, "parameters", "Invalid schema"),
    ({"headers": {"Host": "other.example.com"}}, "headers", "Host header is reserved"),
    ({"headers": SECRET}, "headers", "to the secret headers"),
    ({"headers": {"A": "1", "a": "2"}}, "headers", "twice"),
    ({"secret_headers": {"A": "one\r\nB: two"}}, "secret_headers", "one line of ASCII"),
    ({"secret_headers": {"A": "abc"}}, "secret_headers", "6 to 8,000"),
    ({"secret_headers": {"Bearer abc": "abcdefg"}}, "secret_headers", "letters, digits"),
]


def test_validation_error_names_invalid_field(make_connection):
    make_connection(HttpEndpoint, URL)
    for fields, field, expected_message in INVALID_FIELD_CASES:
        with pytest.raises(ValidationError) as exc_info:
            make_connection(HttpEndpoint, **{"name": "other", "url": URL, **fields})
        assert expected_message in exc_info.value.message_dict[field][0], fields


def test_secret_header_whitespace_is_stripped(make_connection):
    connection = make_connection(McpServer, URL, secret_headers={" X-Key ": " abcdefg\r\n"})
    assert connection.decrypt_headers() == {"X-Key": "abcdefg"}


def test_get_arguments_are_appended_to_query_and_cannot_override_it():
    endpoint = HttpEndpoint(method="GET", url=URL + "/{id}?team=1")
    request = build_endpoint_request(
        endpoint, {"id": "é 1", "tag": ["a&b", 2], "open": True, "none": None}
    )
    assert request.url == f"{URL}/%C3%A9%201?team=1&tag=a%26b&tag=2&open=true"
    assert request.body is None
    with pytest.raises(ValidationError, match="already sets team"):
        build_endpoint_request(endpoint, {"id": 1, "team": 2})


UNSAFE_PATH_ARGUMENTS = st.lists(
    st.sampled_from([".", "..", "/", "\\", "%2e", "%2f", "%25", "?", "#", "@", ";", "\0", "\ud800"])
    | st.text(max_size=2),
    max_size=4,
).map("".join)


@settings(derandomize=True, deadline=None, max_examples=300)
@given(UNSAFE_PATH_ARGUMENTS, UNSAFE_PATH_ARGUMENTS)
def test_path_argument_cannot_change_host_or_escape_its_segment(first, second):
    endpoint = HttpEndpoint(method="POST", url=URL + "/{a}{b}/close")
    try:
        url = parse_url(build_endpoint_request(endpoint, {"a": first, "b": second}).url)
    except ValidationError, OutboundBlockedError:
        return
    assert (url.host, url.query, url.fragment) == ("desk.example.com", b"", "")
    _, prefix, argument, suffix = url.raw_path.decode().split("/")
    assert (prefix, suffix) == ("tickets", "close")
    segments = unquote(unquote(argument)).replace("\\", "/").split("/")
    assert any(segments)
    assert not {segment.partition(";")[0] for segment in segments} & {".", ".."}


def test_percent_escape_split_across_arguments_is_rejected():
    endpoint = HttpEndpoint(method="POST", url=URL + "/{a}{b}")
    with pytest.raises(ValidationError):
        build_endpoint_request(endpoint, {"a": "%2e%2", "b": "e"})


@pytest.mark.parametrize(
    ("value", "encoded"),
    [
        ("group/app", "group%2Fapp"),
        ("src/.env", "src%2F.env"),
        ("https://a.example/", "https%3A%2F%2Fa.example%2F"),
        ("CORP\\ann", "CORP%5Cann"),
    ],
)
def test_path_argument_with_slash_is_percent_encoded(value, encoded):
    endpoint = HttpEndpoint(method="GET", url=URL + "/{id}/notes")

    assert (
        str(parse_url(build_endpoint_request(endpoint, {"id": value}).url))
        == f"{URL}/{encoded}/notes"
    )


@pytest.mark.parametrize("value", ["a/../b", "../a", "a/.", "a\\..", "a%2f..%2fb", "a/..;x", "//"])
def test_path_traversal_in_argument_is_rejected(value):
    with pytest.raises(ValidationError):
        build_endpoint_request(HttpEndpoint(method="GET", url=URL + "/{id}/notes"), {"id": value})


def test_form_exceeding_length_limit_is_rejected():
    with pytest.raises(ValidationError, match="4,000,000 characters"):
        encode_body({"x" * 500_000: [0] * 100_000}, "application/x-www-form-urlencoded")
