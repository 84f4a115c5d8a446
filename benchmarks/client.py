"""An HTTP client for pages, the API and MCP, signed in as the first owner, who is also staff."""

import re
from typing import Any

import httpx2

from benchmarks.installation import Installation

MCP_HEADERS = {"Accept": "application/json, text/event-stream"}


class OwnerClient:
    def __init__(self, corral: Installation) -> None:
        headers = {"Authorization": f"Bearer {corral.stack.api.token}"}
        self.http = httpx2.Client(
            base_url=corral.stack.url, headers=headers, timeout=300, trust_env=False
        )
        link_path = httpx2.URL(corral.stack.run_command("signin-link").strip()).path
        self.get(link_path)  # Any form sets the CSRF cookie.
        self.submit_form(link_path)

    def send_request(self, method: str, path: str, **options: Any) -> httpx2.Response:
        """Send a request and assert that it succeeds.

        A relative `path` is resolved against /api/v1/.
        """
        response = self.http.request(
            method, path if path[0] == "/" else f"/api/v1/{path}", **options
        )
        assert response.status_code < 400, (path, response.status_code, response.text[-2000:])
        return response

    def get(self, path: str, **query: Any) -> httpx2.Response:
        return self.send_request("GET", path, params=query or None)

    def post(self, path: str, body: Any = None) -> Any:
        return self.send_request("POST", path, json=body or {}).json()

    def submit_form(self, path: str, files: Any = None, **fields: Any) -> None:
        """POST a form to `path`, assert that it redirects, and follow the redirect."""
        fields["csrfmiddlewaretoken"] = self.http.cookies["csrftoken"]
        response = self.send_request("POST", path, data=fields, files=files, follow_redirects=True)
        assert response.history, (path, re.findall('class="error".*', response.text))

    def call_tool(self, tool: str, /, **arguments: Any) -> Any:
        call = {"method": "tools/call", "params": {"name": tool, "arguments": arguments}}
        message = {"jsonrpc": "2.0", "id": 1, **call}
        result = self.send_request("POST", "/mcp", json=message, headers=MCP_HEADERS).json()[
            "result"
        ]
        assert not result.get("isError"), result
        return result["structuredContent"]
