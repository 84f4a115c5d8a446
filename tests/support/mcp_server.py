"""An MCP server built with the official SDK, on a loopback port."""

import socket
import threading
from contextlib import contextmanager

import uvicorn

from tests.support.waiting import wait_for


@contextmanager
def serve_mcp(server, token, **options):
    """Serve `server` and yield its URL. Requests without the bearer `token` receive 401."""
    app = server.streamable_http_app(**options)

    async def require_token(scope, receive, send):
        if (
            scope["type"] != "http"
            or (b"authorization", f"Bearer {token}".encode()) in scope["headers"]
        ):
            await app(scope, receive, send)
        else:
            await send({"type": "http.response.start", "status": 401})
            await send({"type": "http.response.body"})

    runner = uvicorn.Server(
        uvicorn.Config(require_token, log_config=None, timeout_graceful_shutdown=1)
    )
    with socket.create_server(("127.0.0.1", 0)) as listener:
        thread = threading.Thread(target=runner.run, args=[[listener]], daemon=True)
        thread.start()
        wait_for(lambda: runner.started)
        yield f"http://127.0.0.1:{listener.getsockname()[1]}/mcp"
        runner.should_exit = True
        thread.join(30)
