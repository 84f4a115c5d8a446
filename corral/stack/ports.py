"""The port that the web process listens on."""

import errno
import socket

from corral.stack.errors import StackError


def require_free_port(host: str, port: int) -> str:
    """Verify that `port` can be bound on `host`, and return the host's IP address."""
    try:
        family, *_, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        socket.create_server(address, family=family).close()
    except OSError as error:
        if error.errno == errno.EADDRINUSE:
            raise StackError(
                f"Port {port} is in use. Stop the program that uses it, or choose another "
                "with --port."
            ) from error
        raise StackError(
            f"Cannot listen on {host}, port {port}: {error.strerror}. Check --host and --port."
        ) from error
    return str(address[0])


def get_local_authority(host: str, port: int) -> str:
    """Return the URL authority for local connections to a server bound to `host` and `port`."""
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
