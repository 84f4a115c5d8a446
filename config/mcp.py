"""The ASGI handler for /mcp. It bypasses Django middleware, so it validates host and token."""

import asyncio
from functools import partial
from io import BytesIO
from typing import Any

from django.conf import settings
from django.core.exceptions import DisallowedHost
from django.core.handlers.asgi import ASGIHandler, ASGIRequest
from django.http import HttpResponse
from mcp.server.transport_security import (
    DEFAULT_MAX_REQUEST_BODY_SIZE,
    RequestBodyLimitMiddleware,
    TransportSecuritySettings,
)

from accounts.api.authentication import authenticate_caller
from agents.api.mcp import server
from common.api.database import run_query_in_thread
from common.api.problems import build_problem_response, handle_api_exception
from common.json_limits import MAX_ENVELOPE_DEPTH, JSONLimitError, check_json_limits


async def serve_mcp(django_handler: ASGIHandler, scope: Any, receive: Any, send: Any) -> None:
    if error_response := await _validate_request(ASGIRequest(scope, BytesIO())):
        await django_handler.send_response(error_response, send)
        return
    # The middleware buffers the body, and passes it on as one message.
    limited_app = RequestBodyLimitMiddleware(
        partial(_serve_message, django_handler), DEFAULT_MAX_REQUEST_BODY_SIZE
    )
    await limited_app(scope, receive, send)


async def _serve_message(django_handler: ASGIHandler, scope: Any, receive: Any, send: Any) -> None:
    unread_messages = [await receive()]
    try:
        body = unread_messages[0].get("body", b"")
        await asyncio.to_thread(check_json_limits, body, MAX_ENVELOPE_DEPTH)
    except JSONLimitError as error:
        await django_handler.send_response(build_problem_response(400, f"The body {error}."), send)
        return

    async def receive_buffered_message() -> Any:
        return unread_messages.pop() if unread_messages else await receive()

    # Stateless mode: any web process can serve any request, and no session outlives its token.
    server.streamable_http_app(
        stateless_http=True,
        json_response=True,
        json_cancel_on_disconnect=True,
        transport_security=TransportSecuritySettings(enable_dns_rebinding_protection=False),
    )
    manager = server.session_manager
    async with manager.run():
        await manager.asgi_app({**scope, "site": django_handler}, receive_buffered_message, send)


async def _validate_request(request: ASGIRequest) -> HttpResponse | None:
    try:
        request.get_host()
        await run_query_in_thread(authenticate_caller, request.headers.get("Authorization", ""))
    except DisallowedHost:
        return build_problem_response(
            421, "The Host header is not an allowed host. See CORRAL_HOSTS."
        )
    except Exception as error:
        if problem := handle_api_exception(error):
            return problem
        raise
    if request.headers.get("Origin") not in (None, *settings.CSRF_TRUSTED_ORIGINS):
        return build_problem_response(403, "Cross-origin requests are not allowed.")
    if request.method != "POST":
        error_response = build_problem_response(
            405, "Send MCP messages by POST. There are no sessions."
        )
        error_response["Allow"] = "POST"
        return error_response
    return None
