"""The API client. It uses urllib, because a full HTTP library would double the startup time."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from http.client import HTTPException, HTTPResponse
from typing import Any
from urllib.error import HTTPError
from urllib.parse import parse_qs, urlencode, urlsplit
from urllib.request import HTTPRedirectHandler, ProxyHandler, Request, build_opener

from config.environment import STACK_FILE, get_data_dir, read_variables
from corral.client.errors import APIError, ClientError, ServerUnreachableError

TIMEOUT_SECONDS = 60
LOOPBACK_HOSTS = ("127.0.0.1", "localhost", "::1")


class NoRedirectHandler(HTTPRedirectHandler):
    """Disables redirects: urllib would forward the token to the new URL and convert POST to GET."""

    def redirect_request(self, *arguments: Any, **options: Any) -> None:
        return None


class Connection:
    def __init__(self, url: str, token: str) -> None:
        self.url = url
        self._token = token
        proxies = ProxyHandler({} if urlsplit(url).hostname in LOOPBACK_HOSTS else None)
        self._opener = build_opener(NoRedirectHandler, proxies)

    def get(self, path: str, **query: Any) -> Any:
        return self._request_json("GET", path, query)

    def post(self, path: str, body: Any, **query: Any) -> Any:
        return self._request_json("POST", path, query, json.dumps(body).encode())

    def delete(self, path: str, **query: Any) -> Any:
        return self._request_json("DELETE", path, query)

    def list(self, path: str, **query: Any) -> Iterator[dict[str, Any]]:
        """Yield the results from every page of the list endpoint `path`."""
        while True:
            page = self.get(path, **query)
            yield from page["results"]
            if not page["next"]:
                return
            # Reuse only the cursor: behind a proxy, the host in `next` may be unreachable.
            query["cursor"] = parse_qs(urlsplit(page["next"]).query)["cursor"][0]

    def stream_events(self, path: str, last_id: str, **query: Any) -> Iterator[tuple[str, Any]]:
        """Yield `(event, data)` for each server-sent event from `path` after `last_id`."""
        with self._open_request("GET", path, query, None, {"Last-Event-ID": last_id}) as response:
            event = ""
            for line in response:
                field, _, value = line.decode().rstrip("\n").partition(": ")
                if field == "event":
                    event = value
                elif field == "data" and line.endswith(b"\n"):
                    yield event, json.loads(value)

    def _request_json(
        self, method: str, path: str, query: dict[str, Any], body: bytes | None = None
    ) -> Any:
        with self._open_request(
            method, path, query, body, {"Content-Type": "application/json"}
        ) as response:
            if response.headers.get_content_type() != "application/json":
                raise ClientError(f"{self.url} is not a Corral server. Check the URL.")
            return json.load(response)

    @contextmanager
    def _open_request(
        self,
        method: str,
        path: str,
        query: dict[str, Any],
        body: bytes | None,
        headers: dict[str, str],
    ) -> Iterator[HTTPResponse]:
        parameters = {name: value for name, value in query.items() if value is not None}
        url = f"{self.url}/api/v1/{path}?{urlencode(parameters, errors='replace')}"
        request = Request(
            url, body, {"Authorization": f"Bearer {self._token}", **headers}, method=method
        )
        try:
            with self._opener.open(request, timeout=TIMEOUT_SECONDS) as response:
                yield response
        except HTTPError as error:
            if error.headers.get_content_type() == "application/problem+json":
                raise APIError(json.load(error)) from None
            redirect_hint = (
                f" with a redirect to {location}" if (location := error.headers["Location"]) else ""
            )
            error_class = ServerUnreachableError if error.code >= 500 else ClientError
            raise error_class(
                f"{self.url} returned HTTP {error.code}{redirect_hint}. Check the URL."
            ) from None
        except (OSError, HTTPException) as error:
            cause = getattr(error, "reason", error)
            raise ServerUnreachableError(f"Cannot reach Corral at {self.url}: {cause}.") from None


def create_connection(url: str | None, token: str | None) -> Connection:
    """Return a connection to `url`. The default is the local stack, with its owner token."""
    local_url = read_variables(get_data_dir() / STACK_FILE).get("CORRAL_URL", "").rstrip("/")
    url = (url or os.environ.get("CORRAL_URL") or local_url).strip().rstrip("/")
    if not url:
        raise ClientError(
            f"No local stack is running in {get_data_dir()}. Start `corral up`, or set CORRAL_URL "
            "and CORRAL_TOKEN."
        )
    if not _is_http_url(url):
        raise ClientError(f"{url} is not a URL such as https://corral.example.com.")
    token = token or os.environ.get("CORRAL_TOKEN")
    # Send the owner token only to the local stack's URL.
    if not token and url == local_url:
        with suppress(FileNotFoundError):
            token = (get_data_dir() / "owner-token").read_text()
    if not (token := (token or "").strip()):
        raise ClientError(f"Set CORRAL_TOKEN to an API token for {url}.")
    if not token.isascii() or not token.isprintable():
        raise ClientError("The token contains invalid characters. Copy it again.")
    return Connection(url.removesuffix("/api/v1"), token)


def _is_http_url(url: str) -> bool:
    try:
        parts = urlsplit(url)
        return parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0
    except ValueError:
        return False
