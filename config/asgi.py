"""The ASGI application, which routes requests to Django or to the MCP server."""

import os
import re
from typing import Any

import django

from common.web.body_limits import limit_body_size
from common.web.handler import Handler
lazy from config.mcp import serve_mcp  # The SDK is slow to import and often unused.

os.environ.setdefault("DJANGO_SETTINGS_MODULE", "config.settings")

EVENT_STREAM_PATH = re.compile("/api/v1/runs/[^/]+/events/")

django.setup(set_prefix=False)
django_handler = Handler()


async def route_request(scope: Any, receive: Any, send: Any) -> None:
    if scope["path"] in ("/mcp", "/mcp/"):
        await serve_mcp(django_handler, scope, receive, send)
    elif EVENT_STREAM_PATH.fullmatch(scope["path"]):
        # `__call__` would allocate a thread per stream. With `handle`, streams share one thread.
        await django_handler.handle(scope, receive, send)
    else:
        await django_handler(scope, receive, send)


application = limit_body_size(route_request)
