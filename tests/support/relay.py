"""A socket proxy for the Docker engine. Stopping it simulates an engine outage for a worker."""

import os
import socket
import socketserver
import threading
from contextlib import suppress
from pathlib import Path


class EngineRelay:
    def __init__(self, path):
        self.url = f"unix://{path}"
        self._path = Path(path)
        self._engine = os.environ.get("DOCKER_HOST", "/var/run/docker.sock").removeprefix("unix://")
        self._sockets = set()

    def start(self):
        self._server = socketserver.ThreadingUnixStreamServer(
            str(self._path), self._relay_connection
        )
        self._server.daemon_threads = True
        threading.Thread(target=self._server.serve_forever, args=[0.05], daemon=True).start()

    def stop(self):
        self._server.shutdown()
        self._server.server_close()
        self._path.unlink(missing_ok=True)
        self._shut_down_sockets(*self._sockets)

    def _relay_connection(self, client, *_):
        with socket.socket(socket.AF_UNIX) as engine:
            engine.connect(self._engine)
            self._sockets |= {client, engine}
            threading.Thread(target=self._copy_stream, args=[engine, client], daemon=True).start()
            self._copy_stream(client, engine)
            self._sockets -= {client, engine}

    def _copy_stream(self, source, target):
        with suppress(OSError):
            while data := source.recv(65536):
                target.sendall(data)
        self._shut_down_sockets(source, target)

    def _shut_down_sockets(self, *sockets):
        for connection in sockets:
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)
