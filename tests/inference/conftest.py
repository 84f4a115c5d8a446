import json
from dataclasses import dataclass, replace

import pytest

from inference import (
    Abort,
    AssistantMessage,
    Endpoint,
    ModelError,
    Request,
    ToolResult,
    ToolSpec,
    UserMessage,
    call_model,
)
from tests.support.model_server import PROVIDERS, ModelServer, build_text_turn

MODELS = {"anthropic": "claude-sonnet-4-5", "openai": "gpt-5", "compatible": "local"}
SHELL = ToolSpec("shell", "Runs a command.", {"properties": {"command": {"type": "string"}}})


@dataclass
class ProviderClient:
    """Calls the mock model server through one provider's adapter."""

    server: ModelServer
    endpoint: Endpoint
    request = Request("Be brief.", [UserMessage("Hello")], [SHELL], 1000)

    @property
    def last_request(self):
        return self.server.requests[-1]

    def replace_endpoint(self, **changes):
        return ProviderClient(self.server, replace(self.endpoint, **changes))

    def send_request(self, *turns, abort=None, on_text=None, **changes):
        if turns:
            self.server.enqueue_turns(*turns)
        request = replace(self.request, **changes)
        return call_model(self.endpoint, request, abort or Abort(), on_text)

    def expect_error(self, *turns, **options):
        with pytest.raises(ModelError) as exc_info:
            self.send_request(*turns, **options)
        return exc_info.value

    def continue_conversation(self, reply):
        """Send `reply` in a follow-up request and return the request that the server received.

        The server rejects a malformed conversation.
        """
        raw = json.loads(json.dumps(reply.raw, allow_nan=False))
        results = [ToolResult(c.id, c.error or "ok", bool(c.error)) for c in reply.tool_calls]
        messages = [UserMessage("Hello"), AssistantMessage(raw), *results, UserMessage("Go on")]
        assert self.send_request(build_text_turn("Fine"), messages=messages).text == "Fine"
        return self.last_request


@pytest.fixture
def models(model_server):
    server = model_server
    return {
        name: ProviderClient(
            server, Endpoint(name, MODELS[name], server.get_base_url(name), "sk-secret-key")
        )
        for name in PROVIDERS
    }


@pytest.fixture(params=PROVIDERS)
def model(request, models):
    return models[request.param]
