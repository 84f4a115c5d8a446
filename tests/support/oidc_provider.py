"""A mock OpenID Connect provider on loopback, which authenticates the user in `claims`."""

import base64
import hashlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlencode, urlsplit


class OidcProvider(ThreadingHTTPServer):
    def __init__(self, settings):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.claims, self.challenge = {}, None
        app = {"provider_id": "sso", "name": "Example ID", "client_id": "corral", "secret": "s3"}
        app["settings"] = {"server_url": self.url}
        settings.SOCIALACCOUNT_PROVIDERS = {
            "openid_connect": {"OAUTH_PKCE_ENABLED": True, "APP": app}
        }
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        provider, url = self.server, urlsplit(self.path)
        if url.path == "/authorization":
            query = dict(parse_qsl(url.query))
            provider.challenge = query["code_challenge"]
            callback_query = urlencode({"code": "granted", "state": query["state"]})
            self.send_json(302, {}, Location=f"{query['redirect_uri']}?{callback_query}")
        elif url.path == "/userinfo":
            self.send_json(200, provider.claims)
        else:
            names = ("authorization", "token", "userinfo")
            self.send_json(200, {f"{name}_endpoint": f"{provider.url}/{name}" for name in names})

    def do_POST(self):
        form = dict(parse_qsl(self.rfile.read(int(self.headers["Content-Length"])).decode()))
        challenge = base64.urlsafe_b64encode(
            hashlib.sha256(form["code_verifier"].encode()).digest()
        )
        credentials = (form["code"], form["client_secret"], challenge.decode().rstrip("="))
        if credentials == ("granted", "s3", self.server.challenge):
            self.send_json(200, {"access_token": "access", "token_type": "Bearer"})
        else:
            self.send_json(400, {"error": "invalid_grant"})

    def send_json(self, status, body, **headers):
        self.send_response(status)
        for name, value in {"Content-Type": "application/json", **headers}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())

    def log_message(self, *_):
        pass
