"""Tests of web_fetch and endpoint tools against loopback servers, without a sandbox."""

import email
import email.policy
import gzip
import json
import random
from urllib.parse import parse_qsl

import pytest

from agents.tools import downloads
from agents.tools.base import ExternalCallContext, ToolCall, ToolError, build_parameters_schema
from agents.tools.endpoints import build_endpoint_tool
from agents.tools.web_fetch import WEB_FETCH
from common.outbound import OutboundSession
from common.schemas import validate_untrusted_schema
from connections.models import HttpEndpoint
from tests.support.http_server import MockResponse

SECRET = "sk-live-0123456789"
RANDOM_BYTES = random.Random(0).randbytes(2000)
PNG = b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR" + RANDOM_BYTES
DOCX_TYPE = "application/vnd.openxmlformats-officedocument.wordprocessingml.document"


@pytest.fixture
def files():
    return {}


@pytest.fixture
def call_tool(files):
    def write_file(path, blocks):
        files[path] = b"".join(blocks)

    def call_tool(tool, **arguments):
        assert validate_untrusted_schema(tool.parameters, arguments) is None
        call = ToolCall(None, arguments, None, write_file)
        tool.preview(call)
        with OutboundSession(30) as session:
            return tool.send(call, ExternalCallContext(session, "key"))

    return call_tool


@pytest.fixture
def fetch_reply(start_http_server, call_tool):
    def fetch_reply(body, content_type="text/plain", headers=None, status=200, **arguments):
        reply = MockResponse(body, status, {"Content-Type": content_type, **(headers or {})})
        return call_tool(WEB_FETCH, url=start_http_server(lambda request: reply).url, **arguments)

    return fetch_reply


@pytest.fixture
def create_tool(make_connection):
    def create_tool(url, method="GET", **fields):
        fields |= {"method": method, "secret_headers": {"X-Key": SECRET}}
        return build_endpoint_tool(make_connection(HttpEndpoint, url, **fields))

    return create_tool


@pytest.mark.parametrize(
    ("content_type", "text", "codec"),
    [
        ("text/html", '<meta charset="windows-1251">Привет', "cp1251"),
        (
            "text/html",
            '<meta http-equiv=content-type content="text/html; charset=euc-kr">똠',
            "cp949",
        ),
        ("application/rss+xml", '<?xml version="1.0" encoding="ISO-8859-2"?><a>Łódź</a>', "latin2"),
        ("text/html; charset=Shift_JIS", "①番", "cp932"),
        ("text/html; charset=gb2312", "朱镕基", "gbk"),
        ("text/plain; charset=iso-8859-1", "5 €", "cp1252"),
        ("text/plain; charset=tis-620", "สวัสดี", "cp874"),
        ("text/html; charset=utf-8", "<meta charset=koi8-r>é", "utf-8"),
        ("text/markdown", 'Use <meta charset="iso-8859-1"> for é', "utf-8"),
        ("text/csv", "page,title\n<META charset=gb2312>,café", "utf-8"),
        ("application/xml", '<?xml version="1.0"?><![CDATA[<meta charset=gbk>é]]>', "utf-8"),
        ("text/plain; charset=iso-8859-1", "Ã©", "cp1252"),
        ("text/csv; charset=iso-8859-1", "é", "utf-8-sig"),
        ("application/csv", "name\ncafé", "utf-16"),
        ("application/sql", "SELECT 'é';", "utf-8"),
        ("application/octet-stream", "name,city\nZoë,Köln\n", "utf-8"),
        ("application/vnd.ms-excel", "name\tcity\r\n", "utf-8"),
        ("image/svg+xml", "<svg/>", "utf-8"),
        ("text/plain", "a\0b \x1b[1mbold\x08\x07", "utf-8"),
    ],
)
def test_text_decoding_follows_browser_charset_rules(content_type, text, codec, fetch_reply):
    assert fetch_reply(text.encode(codec), content_type)["text"] == text


def test_json_is_utf_8_even_if_it_quotes_a_meta_tag(fetch_reply):
    data = {"html": "<meta charset=koi8-r>é"}

    assert fetch_reply(json.dumps(data, ensure_ascii=False), "application/json")["json"] == data


def test_truncation_inside_a_character_does_not_change_the_charset(fetch_reply):
    assert fetch_reply("é東京", max_bytes=7)["text"] == "é東\ufffd"


@pytest.mark.parametrize(
    ("content_type", "body"),
    [
        ("image/png", PNG),
        ("text/plain", PNG),
        ("", PNG),
        ("application/pdf", b"%PDF-1.4\n1 0 obj"),
        ("application/octet-stream", b"%PDF-1.4\n1 0 obj"),
        ("application/octet-stream", RANDOM_BYTES),
        (DOCX_TYPE, b"PK\x03\x04\x14\0"),
        ("text/csv", gzip.compress(b"name,city\n" * 50, mtime=0)),
    ],
    ids=range(8),
)
def test_binary_body_is_reported_and_can_be_saved(content_type, body, fetch_reply, files):
    result = fetch_reply(body, content_type)
    saved = fetch_reply(body, content_type, save_to="download")

    assert (result["binary"], "text" in result) == (True, False)
    assert "save_to" in result["message"]
    assert result["headers"] == {"content-length": str(len(body))}
    assert (saved["path"], saved["size"], files) == ("download", len(body), {"download": body})


def test_error_response_or_truncated_body_is_not_saved(fetch_reply, files, monkeypatch):
    monkeypatch.setattr(downloads, "MAX_DOWNLOAD_BYTES", 2**20)

    missing = fetch_reply("Not here", status=404, save_to="a")
    oversized = fetch_reply(b"x" * (2**20 + 1), save_to="a")

    assert ("status is 404" in missing["error"], missing["text"]) == (True, "Not here")
    assert "larger than 1 MB" in oversized["error"]
    with pytest.raises(ToolError, match="needs the method GET"):
        fetch_reply("", method="HEAD", save_to="a")
    assert files == {}


def test_only_safe_headers_are_returned_and_secrets_in_them_are_masked(
    start_http_server, create_tool, call_tool
):
    safe = {"retry-after": "40", "x-ratelimit-remaining": "0", "x-total-count": "90"}
    unsafe = {"Set-Cookie": "session=1", "X-Auth-Token": "new", "WWW-Authenticate": "Bearer"}
    server = start_http_server(
        lambda request: MockResponse("Slow down", 429, safe | unsafe | {"ETag": SECRET})
    )

    result = call_tool(create_tool(server.url))

    assert result["headers"] == safe | {"etag": "*" * len(SECRET)}


@pytest.mark.parametrize(
    ("link", "expected_path"),
    [
        ('</p/1>; rel="prev", </p/3>; rel="next"', "/p/3"),
        ("<?cursor=a,b;c>; REL=Next", "?cursor=a,b;c"),
        (
            '</p/9>; title="a=b; rel=next, <c>"; rel=last, </p/2>; title="x"; rel="next last"',
            "/p/2",
        ),
        ('</p/1>; rel="prev"', None),
        ('<ftp://a/>; rel="next", <http://[>; rel="next"', None),
    ],
)
def test_web_fetch_returns_the_next_url(link, expected_path, fetch_reply):
    result = fetch_reply("", headers={"Link": link})

    assert result.get("next_url") == (expected_path and result["url"] + expected_path)


@pytest.mark.parametrize(
    ("target", "expected_path"),
    [
        ("?team=1&page=2", "/repos/a%2Fb/issues?team=1&page=2"),
        ("{origin}/repos/a%2Fb/issues?after=x%2By", "/repos/a%2Fb/issues?after=x%2By&team=1"),
        ("issues/page/2", "/repos/a%2Fb/issues/page/2?team=1"),
        ("/repositories/7/issues?page=2", "/repos/a%2Fb/issues?page=2&team=1"),
    ],
)
def test_endpoint_requests_next_page_by_token(
    target, expected_path, start_http_server, create_tool, call_tool
):
    def handle_request(request):
        link = {"Link": f'<{target.format(origin=server.url)}>; rel="next"'}
        return MockResponse("page", headers=link if len(server.requests) == 1 else {})

    server = start_http_server(handle_request)
    tool = create_tool(
        server.url + "/repos/{id}/issues?team=1", parameters=build_parameters_schema({"id": {}})
    )

    token = call_tool(tool, id="a/b")["next_page"]
    last_page = call_tool(tool, id="a/b", next_page=token)

    assert "next_page" not in last_page
    assert (server.requests[1].path, server.requests[1].headers["X-Key"]) == (expected_path, SECRET)
    for repository, forged in [("c", token), ("a/b", token.replace("team=1", "team=2"))]:
        with pytest.raises(ToolError, match="next_page is not valid"):
            call_tool(tool, id=repository, next_page=forged)
    assert len(server.requests) == 2


@pytest.mark.parametrize(
    "target", ["{other}/issues?page=2", "/admin?page=2", "/issues-all", "/issues/%2e%2e/admin"]
)
def test_link_outside_endpoint_returns_error_instead_of_token(
    target, start_http_server, create_tool, call_tool
):
    link = f'<{target.format(other=start_http_server().url)}>; rel="next"'
    server = start_http_server(lambda request: MockResponse("page", headers={"Link": link}))

    result = call_tool(create_tool(f"{server.url}/issues"))

    assert "next_page" not in result
    assert "more pages" in result["next_page_error"]


def test_declared_argument_overrides_built_in_option(
    start_http_server, create_tool, call_tool, files
):
    server = start_http_server()
    tool = create_tool(
        server.url, parameters=build_parameters_schema({"save_to": {}, "next_page": {}})
    )

    call_tool(tool, save_to="inbox", next_page=2)

    assert (server.requests[0].path, files) == ("/?save_to=inbox&next_page=2", {})


FORM_ARGUMENTS = {"to": "+1 é&=", "on": True, "tag": ["a", 2], "no": None, "items": [{"ids": [7]}]}
FORM_FIELDS = [
    ("to", "+1 é&="),
    ("on", "true"),
    ("tag", "a"),
    ("tag", "2"),
    ("items[0][ids][0]", "7"),
]


@pytest.mark.parametrize("suffix", ["", "; charset=UTF-8"])
def test_form_content_type_encodes_form_body(suffix, start_http_server, create_tool, call_tool):
    server, content_type = start_http_server(), f"application/x-www-form-urlencoded{suffix}"
    fields = {"headers": {"content-type": content_type}, "parameters": {"type": "object"}}

    call_tool(create_tool(server.url, "POST", **fields), **FORM_ARGUMENTS)

    [request] = server.requests
    assert request.headers.get_all("Content-Type") == [content_type]
    assert parse_qsl(request.body.decode()) == FORM_FIELDS


def test_multipart_content_type_encodes_multipart_body(start_http_server, create_tool, call_tool):
    server = start_http_server()
    fields = {"headers": {"Content-Type": "multipart/form-data"}, "parameters": {"type": "object"}}

    call_tool(create_tool(server.url, "PUT", **fields), **FORM_ARGUMENTS)

    [request] = server.requests
    head = f"Content-Type: {request.headers['Content-Type']}\r\n\r\n".encode()
    parts = email.message_from_bytes(head + request.body, policy=email.policy.HTTP).iter_parts()
    assert [
        (part["Content-Disposition"].params["name"], part.get_payload(decode=True).decode())
        for part in parts
    ] == FORM_FIELDS
