"""The loopback services that a backup's agents call, both before the backup and after a restore.

Stored runs depend on these responses: add new ones, and keep the existing ones.
"""

import json
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from urllib.parse import urlsplit

from mcp.server.mcpserver import MCPServer

from tests.support.http_server import MockHttpServer, MockResponse
from tests.support.mcp_server import serve_mcp
from tests.support.model_server import ModelServer, build_call_turn, build_text_turn

MODEL_KEY = "throwaway-model-key"
MCP_TOKEN = "throwaway-mcp-token"
SITE_TOKEN = "throwaway-site-token"
LOOPBACK_ENV = {"CORRAL_OUTBOUND_NETWORKS": "127.0.0.1", "CORRAL_OUTBOUND_HOSTS": "127.0.0.1"}
WRITE_FILES = "echo small > small.txt; seq 10000 > large.txt; sha256sum *.txt > sums"


@dataclass(frozen=True)
class Services:
    model_server: ModelServer
    site: MockHttpServer
    mcp_url: str

    @property
    def authorities(self):
        """The host and port of each service."""
        return {
            "model": f"127.0.0.1:{self.model_server.port}",
            "site": self.site.address,
            "mcp": urlsplit(self.mcp_url).netloc,
        }


@contextmanager
def start_services():
    mcp_server = MCPServer("Desk", log_level="CRITICAL")

    @mcp_server.tool()
    def close_ticket(number: int) -> dict[str, int]:
        """Close a ticket."""
        return {"closed": number}

    with ExitStack() as stack:
        model_server = stack.enter_context(ModelServer(key=MODEL_KEY))
        model_server.respond = choose_turn
        site = stack.enter_context(closing(MockHttpServer(respond_to_request, "127.0.0.1", None)))
        yield Services(model_server, site, stack.enter_context(serve_mcp(mcp_server, MCP_TOKEN)))


def respond_to_request(request):
    """Paths under /private/ require `SITE_TOKEN`. The others accept notifications."""
    is_authorized = request.headers["Authorization"] == f"Bearer {SITE_TOKEN}"
    if request.path.startswith("/private/") and not is_authorized:
        return MockResponse("unauthorized", 401)
    return MockResponse("accepted")


def choose_turn(request):
    """Return an echo of a code agent's prompt, or a prompt agent's next scripted turn."""
    if not request.tool_names:
        prompt = request.messages[-1]["text"]
        if prompt == "Never finish.":
            return build_text_turn("This reply stops in the middle of a sentence", stall_after=4)
        return build_text_turn(f"Echo: {prompt}", cached_tokens=2)

    results = [
        json.loads(message["text"]) for message in request.messages if message["role"] == "tool"
    ]
    match len(results):
        case 0:
            turn = build_call_turn("shell", command=WRITE_FILES)
        case 1:
            turn = build_call_turn(
                "documents_create", title=f"Report by {request.provider}", body="Café ☕"
            )
        case 2 if "documents_publish" in request.tool_names:
            turn = build_call_turn("documents_publish", id=results[1]["id"])
        case 2:
            turn = build_call_turn("ask_person", question="Verify the files?")
        case 3:
            turn = build_call_turn("shell", command="sha256sum -c sums; echo resumed >> small.txt")
        case _:
            return build_text_turn(results[3]["stdout"].strip())
    return turn.replace(thinking=f"Planning call {len(results)}.")
