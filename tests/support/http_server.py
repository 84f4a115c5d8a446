"""Mock external HTTP services: loopback servers that record their requests."""

import ssl
import threading
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from email.message import Message
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from ipaddress import ip_address, ip_network

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from connections.actions.connections import create_connection


@dataclass
class Request:
    method: str
    path: str
    headers: Message
    body: bytes


@dataclass
class MockResponse:
    body: object = b""
    """Bytes, text, or an iterable of bytes to stream."""
    status: int = 200
    headers: dict | None = None


class MockHttpServer(ThreadingHTTPServer):
    """A loopback server.

    `respond` maps a `Request` to a `MockResponse`, or to None to disconnect.
    """

    def __init__(self, respond, host, certificate):
        super().__init__((host, 0), RequestHandler)
        self.respond = respond or (lambda request: MockResponse("ok"))
        self.requests = []
        self.connections = 0
        self.closing = threading.Event()
        """Set by `close`. A `respond` callback can wait on it to simulate a timeout."""
        self.address = f"{host}:{self.server_port}"
        self.url = f"{'https' if certificate else 'http'}://{self.address}"
        if certificate:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(certificate)
            self.socket = context.wrap_socket(
                self.socket, server_side=True, do_handshake_on_connect=False
            )
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def server_bind(self):
        """Bind the socket without the base class's reverse DNS lookup."""
        self.socket.bind(self.server_address)
        self.server_port = self.socket.getsockname()[1]

    def verify_request(self, request, client_address):
        self.connections += 1
        return True

    def close(self):
        self.closing.set()
        self.shutdown()
        self.server_close()


class RequestHandler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        with suppress(OSError):
            super().handle()

    def serve_request(self):
        request = Request(self.command, self.path, self.headers, self.read_body())
        self.server.requests.append(request)
        response = self.server.respond(request)
        if response is None:
            self.close_connection = True
            return
        body = response.body.encode() if isinstance(response.body, str) else response.body
        has_length = isinstance(body, bytes)
        framing = {"Content-Length": len(body)} if has_length else {"Connection": "close"}
        self.send_response(response.status)
        for name, value in {
            "Content-Type": "text/plain",
            **framing,
            **(response.headers or {}),
        }.items():
            self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            for block in [body] if has_length else body:
                self.wfile.write(block)

    def read_body(self):
        if self.headers["Transfer-Encoding"] != "chunked":
            return self.rfile.read(int(self.headers["Content-Length"] or 0))
        body = b""
        while size := int(self.rfile.readline(), 16):
            body += self.rfile.read(size + 2)[:-2]
        self.rfile.readline()
        return body

    do_GET = do_HEAD = do_POST = do_PUT = do_PATCH = do_DELETE = serve_request  # noqa: N815

    def log_message(self, *_):
        pass


def build_tool_listing(name, description=""):
    """Return an MCP server's tool listing with the single tool `name`."""
    return {name: {"name": name, "description": description, "parameters": {"type": "object"}}}


@pytest.fixture(scope="session")
def certificate(tmp_path_factory):
    """Return the path of a PEM file with a self-signed certificate for 127.0.0.1 and its key."""
    key = ec.generate_private_key(ec.SECP256R1())
    name = x509.Name.from_rfc4514_string("CN=Corral tests")
    now = datetime.now(UTC)
    signed = (
        x509.CertificateBuilder()
        .issuer_name(name)
        .subject_name(name)
        .public_key(key.public_key())
        .serial_number(1)
        .not_valid_before(now - timedelta(1))
        .not_valid_after(now + timedelta(1))
        .add_extension(x509.BasicConstraints(True, None), True)
        .add_extension(
            x509.SubjectAlternativeName([x509.IPAddress(ip_address("127.0.0.1"))]), False
        )
        .sign(key, hashes.SHA256())
    )
    pem, pkcs8 = serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8
    path = tmp_path_factory.mktemp("tls") / "site.pem"
    path.write_bytes(
        signed.public_bytes(pem) + key.private_bytes(pem, pkcs8, serialization.NoEncryption())
    )
    return path


@pytest.fixture
def start_http_server(settings, certificate):
    """Yield a factory for `MockHttpServer`. The outbound guard allows 127.0.0.1, not 127.0.0.2."""
    settings.OUTBOUND_NETWORKS = [ip_network("127.0.0.1")]
    settings.OUTBOUND_CA_FILE = str(certificate)

    with ExitStack() as stack:

        def start_http_server(respond=None, *, host="127.0.0.1", tls=False):
            server = MockHttpServer(respond, host, certificate if tls else None)
            stack.callback(server.close)
            return server

        yield start_http_server


@pytest.fixture
def make_connection(project, actor):
    """Return a factory that creates a connection of `model_class` to `url` in the project."""

    def make_connection(model_class, url, *, name="crm", project=project, **fields):
        return create_connection(
            model_class, project, {"name": name, "url": url, **fields}, actor=actor
        )

    return make_connection
