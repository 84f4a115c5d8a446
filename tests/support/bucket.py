"""A mock S3 bucket on loopback. Like many S3-compatible services, it rejects checksum headers."""

import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, urlsplit

import pytest


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    @property
    def key(self):
        return urlsplit(self.path).path.split("/", 2)[2]

    def parse_request(self):
        if not super().parse_request():
            return False
        self.body = self.rfile.read(int(self.headers["Content-Length"] or 0))
        if any("checksum" in name.lower() for name in self.headers):
            self._send_reply(400, b"<Error><Code>InvalidArgument</Code></Error>")
            return False
        return True

    def do_PUT(self):
        if part_numbers := parse_qs(urlsplit(self.path).query).get("partNumber"):
            self.server.parts[int(part_numbers[0])] = self.body
        else:
            self.server.objects[self.key] = self.body
        self._send_reply(200, headers={"ETag": '"etag"'})

    def do_POST(self):
        """Start or complete a multipart upload. Only one can be in progress."""
        if "uploadId" in self.path:
            parts = self.server.parts
            self.server.objects[self.key] = b"".join(map(parts.pop, sorted(parts)))
        self._send_reply(200, b"<Result><UploadId>1</UploadId></Result>")

    def do_DELETE(self):
        self.server.objects.pop(self.key, None)
        self._send_reply(204)

    def do_HEAD(self):
        self._send_reply(200 if self.key in self.server.objects else 404)

    def do_GET(self):
        if query := parse_qs(urlsplit(self.path).query):
            return self._list_objects(query.get("prefix", [""])[0])
        if (content := self.server.objects.get(self.key)) is None:
            return self._send_reply(404, b"<Error><Code>NoSuchKey</Code></Error>")
        first, _, last = self.headers.get("Range", "bytes=0-").removeprefix("bytes=").partition("-")
        start = int(first) if first else max(len(content) - int(last), 0)
        self.server.read_offsets.append(start)
        content_range = f"bytes {start}-{len(content) - 1}/{len(content)}"
        return self._send_reply(206, content[start:], {"Content-Range": content_range})

    def _list_objects(self, prefix):
        relative_keys = [
            key.removeprefix(prefix) for key in self.server.objects if key.startswith(prefix)
        ]
        entries = {
            f"<CommonPrefixes><Prefix>{prefix}{name}/</Prefix></CommonPrefixes>"
            if slash
            else f"<Contents><Key>{prefix}{name}</Key></Contents>"
            for name, slash, _ in (key.partition("/") for key in relative_keys)
        }
        self._send_reply(200, f"<ListBucketResult>{''.join(entries)}</ListBucketResult>".encode())

    def _send_reply(self, status, body=b"", headers=None):
        self.send_response_only(status)
        for name, value in {"Content-Length": len(body), **(headers or {})}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)


@contextmanager
def serve_bucket():
    """Yield a server with `url`, `objects` by key, and the start of each read in `read_offsets`."""
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
        server.objects, server.parts, server.read_offsets = {}, {}, []
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def bucket(settings):
    with serve_bucket() as server:
        options = {"bucket_name": "bucket", "location": "corral", "endpoint_url": server.url}
        options |= {"access_key": "test", "secret_key": "test", "region_name": "test"}
        backend = {"BACKEND": "common.storage.s3.BucketStorage", "OPTIONS": options}
        settings.STORAGES = {**settings.STORAGES, "default": backend}
        yield server
