"""A `rediss://` URL, against a real TLS Redis on loopback."""

import json

import pytest

from corral.stack.process import Process
from tests.support.stack import get_free_port, run_corral
from tests.support.waiting import wait_for

CALL_EACH_CLIENT = """
import json
from celery import current_app
from django.conf import settings
from django.core.cache import cache
from common.redis import get_redis, ping_redis

errors = {}
for name, call in {
    "client": lambda: get_redis().ping(),
    "cache": lambda: cache.get("key"),
    "ping": lambda: ping_redis(settings.REDIS_URL),
    "publisher": lambda: current_app.send_task("agents.work", ignore_result=True),
    "consumer": lambda: current_app.connection_for_read().connect(),
}.items():
    try:
        call()
        errors[name] = ""
    except Exception as error:
        errors[name] = str(error)
print(json.dumps(errors))
"""


@pytest.fixture(scope="module")
def tls_port(certificate, tmp_path_factory):
    port = get_free_port()
    command = ["redis-server", "--port", "0", "--bind", "127.0.0.1", "--save", ""]
    command += ["--tls-port", str(port), "--tls-auth-clients", "no"]
    command += ["--tls-cert-file", certificate, "--tls-key-file", certificate]
    server = Process("redis", command, log=tmp_path_factory.mktemp("redis") / "redis.log")
    server.start()
    try:
        wait_for(lambda: "Ready to accept" in server.read_log())
        yield port
    finally:
        server.kill()


@pytest.mark.parametrize(
    ("url", "is_ca_in_environment", "expected_error"),
    [
        ("rediss://127.0.0.1:{port}/0", False, "self-signed certificate"),
        ("rediss://localhost:{port}/0", True, "Hostname mismatch"),
        ("rediss://localhost:{port}/0?ssl_ca_certs={ca}", False, "Hostname mismatch"),
        ("rediss://127.0.0.1:{port}/0", True, ""),
        ("rediss://127.0.0.1:{port}/0?ssl_ca_certs={ca}", False, ""),
    ],
)
def test_every_client_verifies_the_certificate_and_host_name(
    url, is_ca_in_environment, expected_error, tls_port, certificate, service_env
):
    env = service_env | {"REDIS_URL": url.format(port=tls_port, ca=certificate)}
    if is_ca_in_environment:
        env["SSL_CERT_FILE"] = str(certificate)

    result = run_corral("shell", "--no-imports", "--command", CALL_EACH_CLIENT, env=env)

    errors = json.loads(result.stdout)
    assert len(errors) == 5
    for client, error in errors.items():
        assert expected_error in error if expected_error else not error, (client, error)
