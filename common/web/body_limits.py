"""A request body size limit. Django spools a whole body to disk before a view can reject it."""

import json
from collections.abc import Awaitable, Callable
from typing import Any

Application = Callable[[Any, Any, Any], Awaitable[None]]

MAX_UPLOAD_BYTES = 50 * 1024 * 1024
MAX_BODY_BYTES = MAX_UPLOAD_BYTES + 1024 * 1024
"""The largest upload plus multipart overhead."""


def limit_body_size(application: Application) -> Application:
    """Wrap `application` to respond with 413 once a body is known to exceed MAX_BODY_BYTES."""

    async def handle_request(scope: Any, receive: Any, send: Any) -> None:
        content_length, size = dict(scope["headers"]).get(b"content-length"), 0

        async def receive_within_limit() -> Any:
            nonlocal size
            message = await receive()
            size += len(message.get("body", b""))
            if size > MAX_BODY_BYTES:
                await _send_413_response(send)
                return {"type": "http.disconnect"}
            if content_length is None and size and _is_last_body_message(message):
                # Django's parsers treat a chunked body with no Content-Length as empty.
                scope["headers"] = [*scope["headers"], (b"content-length", b"%d" % size)]
            return message

        if int(content_length or 0) > MAX_BODY_BYTES:
            await _send_413_response(send)
        else:
            await application(scope, receive_within_limit, send)

    return handle_request


def _is_last_body_message(message: dict[str, Any]) -> bool:
    return bool(message["type"] == "http.request" and not message.get("more_body"))


async def _send_413_response(send: Any) -> None:
    problem = {
        "type": "about:blank",
        "title": "Content Too Large",
        "status": 413,
        "detail": f"The request body is larger than the limit of {MAX_UPLOAD_BYTES >> 20} MB.",
    }
    headers = [(b"content-type", b"application/problem+json")]
    await send({"type": "http.response.start", "status": 413, "headers": headers})
    await send({"type": "http.response.body", "body": json.dumps(problem).encode()})
