"""HTTP requests through the outbound guard. Every request targets the test's own server."""

import gzip
from concurrent.futures import ThreadPoolExecutor
from itertools import repeat

import pytest

from common.outbound import (
    OutboundBlockedError,
    OutboundError,
    OutboundSession,
    parse_url,
    send_http_request,
)
from common.outbound.session import MAX_CONNECTIONS
from tests.support.http_server import MockResponse
from tests.support.waiting import wait_for


def send_get(url, timeout_seconds=30, **options):
    with OutboundSession(timeout_seconds) as session:
        return send_http_request(session, "GET", url, **options)


def build_redirect_handler(url):
    return lambda request: MockResponse(status=302, headers={"Location": url})


def test_request_to_allowed_address_preserves_host_header(start_http_server):
    site = start_http_server(lambda request: MockResponse(request.body, 201))
    host = f"localhost:{site.server_port}"
    with OutboundSession(30) as session:
        response = send_http_request(session, "POST", f"http://{host}/a?b=1", body="é".encode())
    assert (response.status, response.text, session.request_sent) == (201, "é", True)
    assert (site.requests[0].path, site.requests[0].headers["Host"]) == ("/a?b=1", host)


@pytest.mark.parametrize("host", ["127.0.0.1", "localhost"])
def test_loopback_is_blocked_unless_allowlisted(start_http_server, settings, host):
    site = start_http_server()
    settings.OUTBOUND_NETWORKS = []
    with pytest.raises(OutboundBlockedError, match="CORRAL_OUTBOUND_NETWORKS"):
        send_get(f"http://{host}:{site.server_port}/")
    assert site.connections == 0


def test_outbound_hosts_setting_restricts_hosts(start_http_server, settings):
    site = start_http_server()
    settings.OUTBOUND_HOSTS = ["localhost"]
    with pytest.raises(OutboundBlockedError, match="not in this installation's allowed hosts"):
        send_get(site.url)
    assert site.connections == 0


def test_each_redirect_is_checked(start_http_server):
    unlisted = start_http_server(host="127.0.0.2")
    second = start_http_server(build_redirect_handler(unlisted.url))
    with pytest.raises(OutboundBlockedError, match=r"127\.0\.0\.2 is not a public address"):
        send_get(start_http_server(build_redirect_handler(second.url)).url, redirects=5)
    assert (second.connections, unlisted.connections) == (1, 0)


def test_redirects_are_opt_in_and_limited(start_http_server):
    end = start_http_server()
    start = start_http_server(build_redirect_handler(f"{end.url}/there"))
    assert (send_get(start.url).status, end.connections) == (302, 0)
    assert send_get(start.url, redirects=1).url == f"{end.url}/there"
    loop = start_http_server(build_redirect_handler("/"))
    with pytest.raises(OutboundError, match="more than 3 times"):
        send_get(loop.url, redirects=3)
    assert len(loop.requests) == 4


def test_redirect_to_non_http_scheme_is_blocked(start_http_server):
    other = start_http_server()
    with pytest.raises(OutboundBlockedError, match="must begin with"):
        send_get(
            start_http_server(build_redirect_handler(f"ftp://{other.address}/")).url, redirects=1
        )
    assert other.connections == 0


def test_proxy_variables_are_ignored(start_http_server, monkeypatch):
    proxy, site = start_http_server(), start_http_server()
    for name in ("http_proxy", "HTTP_PROXY", "ALL_PROXY"):
        monkeypatch.setenv(name, proxy.url)
    for name in ("no_proxy", "NO_PROXY"):
        monkeypatch.delenv(name, raising=False)
    assert send_get(site.url).text == "ok"
    assert proxy.connections == 0


@pytest.mark.parametrize(
    "reply",
    [
        MockResponse(repeat(b"x" * 4096)),
        MockResponse(gzip.compress(b"x" * 2**24, 1), headers={"Content-Encoding": "gzip"}),
    ],
    ids=["endless", "compressed"],
)
def test_body_is_truncated_at_max_bytes(start_http_server, reply):
    response = send_get(start_http_server(lambda request: reply).url, max_bytes=1000)
    assert (response.body, response.truncated) == (b"x" * 1000, True)


@pytest.mark.parametrize(
    ("charset", "text"), [("latin-1", "é"), ("nonsense", "\ufffd"), ("hex", "\ufffd")]
)
def test_text_is_decoded_with_declared_charset(start_http_server, charset, text):
    reply = MockResponse(b"\xe9", headers={"Content-Type": f"text/plain; charset={charset}"})
    assert send_get(start_http_server(lambda request: reply).url).text == text


@pytest.mark.parametrize("parameters", ["charset*=utf-8''%00", "charset*=a; charset*0=b"])
def test_malformed_charset_is_ignored(start_http_server, parameters):
    reply = MockResponse("é", headers={"Content-Type": f"text/plain; {parameters}"})
    assert send_get(start_http_server(lambda request: reply).url).text == "é"


def test_doubly_compressed_response_is_rejected(start_http_server):
    reply = MockResponse(
        gzip.compress(gzip.compress(b"x")), headers={"Content-Encoding": "gzip, gzip"}
    )
    with pytest.raises(OutboundError, match="compressed more than once"):
        send_get(start_http_server(lambda request: reply).url)


def test_connection_count_per_session_is_limited(start_http_server):
    loop = start_http_server(build_redirect_handler("/"))
    with pytest.raises(OutboundError, match=f"more than {MAX_CONNECTIONS} connections"):
        send_get(loop.url, redirects=MAX_CONNECTIONS + 1)
    assert loop.connections == MAX_CONNECTIONS


def test_slow_response_times_out_at_deadline(start_http_server):
    site = start_http_server(
        lambda request: MockResponse(b"x" for _ in iter(lambda: site.closing.wait(0.01), True))
    )
    with pytest.raises(OutboundError, match=r"after 0\.3 seconds"):
        send_get(site.url, timeout_seconds=0.3)


@pytest.mark.parametrize("tls", [False, True])
def test_another_thread_can_abort_session(start_http_server, tls):
    site = start_http_server(lambda request: site.closing.wait() and None, tls=tls)
    with OutboundSession(600) as session, ThreadPoolExecutor() as threads:
        call = threads.submit(send_http_request, session, "GET", site.url)
        wait_for(lambda: site.requests)
        session.abort()
        assert str(call.exception(30)) == "The request was aborted."


def test_certificate_must_be_trusted_and_match_host(start_http_server, settings):
    site = start_http_server(tls=True)
    assert send_get(site.url).text == "ok"
    with pytest.raises(OutboundError, match="not trusted"):
        send_get(f"https://localhost:{site.server_port}/")
    settings.OUTBOUND_CA_FILE = ""
    with OutboundSession(30) as session, pytest.raises(OutboundError, match="not trusted"):
        send_http_request(session, "GET", site.url)
    assert (len(site.requests), session.request_sent) == (1, False)


def test_request_is_marked_sent_when_server_disconnects(start_http_server):
    with (
        OutboundSession(30) as session,
        pytest.raises(OutboundError, match="no complete HTTP response"),
    ):
        send_http_request(session, "POST", start_http_server(lambda request: None).url)
    assert session.request_sent


@pytest.mark.parametrize(
    "url",
    [
        *("", "example.com", "file:///etc/hosts", "http://", "http://a b/"),
        *("http://example.com:0/", "http://example.com:99999/", "http://u:p@example.com/"),
        *(
            "http://example.com/\x00",
            "http://example.com/\ud800",
            "http://[::1/",
            "http://a/" * 999,
        ),
    ],
    ids=lambda url: ascii(url[:30]),
)
def test_malformed_url_is_rejected_by_parser(url):
    with pytest.raises(OutboundBlockedError):
        parse_url(url)


@pytest.mark.parametrize(
    "location",
    ["http://[", "//[::1", "http://xn--a/", "http://\xe9\xff/", "http:", "http://a:b/", "x:y"],
)
def test_redirect_with_malformed_location_is_returned_as_response(start_http_server, location):
    assert send_get(start_http_server(build_redirect_handler(location)).url).status == 302
