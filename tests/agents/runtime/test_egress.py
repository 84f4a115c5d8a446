"""Network egress from shell commands. Every host is a loopback server that the test starts."""

import base64
import gzip
import hashlib
import io
import json
import os
import re
import subprocess
import threading
import tracemalloc
import zipfile
from email.parser import BytesParser
from itertools import repeat

import pytest
from django.db import connection

from agents.definitions.agents import edit_agent
from agents.models import SandboxProfile
from agents.runs.files import open_workspace
from agents.runs.finalization import cancel_run
from audit.models import Entry
from connections.actions.connections import build_basic_header
from connections.actions.hosts import allow_host, remove_host
from connections.models import BoundSecret, EgressHost, HttpEndpoint
from tests.support.http_server import MockResponse
from tests.support.manual import read_example, read_request
from tests.support.model_server import build_call_turn, build_text_turn
from tests.support.runs import read_files
from tests.support.waiting import wait_for

PASSWORD = "correct-horse/battery"
RUN_COMMANDS_PROGRAM = """
    def main(run):
        return [run.step("tool", "shell", {"command": command}) for command in run.input]
"""


@pytest.fixture
def allow_hosts(project, actor):
    """Return a function that adds servers to the project's allowlist and returns their hosts."""
    return lambda *sites: [allow_host(project, site.address, actor=actor).host for site in sites]


def build_git_handler(directory):
    """Return a request handler that serves a small Git repository behind Basic authentication."""
    source = directory / "acme/app.git"
    source.mkdir(parents=True)
    (source / "requirements.txt").write_text("greeting==1.0\n")
    (source / "test_app.py").write_text(
        "import unittest, greeting\n"
        "class Test(unittest.TestCase):\n"
        "    def test_it(self): self.assertEqual(greeting.WORD, 'hello')\n"
    )
    environment = {"PATH": os.environ["PATH"], "HOME": str(directory)}
    commit = "git -c user.name=Owner -c user.email=owner@example.com commit -qm Start"
    script = f"git init -qb main && git add . && {commit}"
    subprocess.run(script, shell=True, cwd=source, env=environment, check=True)

    def handle_request(request):
        if request.headers["Authorization"] != build_basic_header("ci", PASSWORD)["Authorization"]:
            return MockResponse(status=401, headers={"WWW-Authenticate": "Basic"})
        path, _, query = request.path.partition("?")
        cgi_environment = {
            "GIT_PROJECT_ROOT": str(directory),
            "GIT_HTTP_EXPORT_ALL": "1",
            "GIT_PROTOCOL": request.headers.get("Git-Protocol", ""),
            "REQUEST_METHOD": request.method,
            "PATH_INFO": path,
            "QUERY_STRING": query,
            "CONTENT_TYPE": request.headers.get("Content-Type", ""),
        }
        output = subprocess.check_output(
            ["git", "http-backend"], input=request.body, env=environment | cgi_environment
        )
        raw_headers, _, body = output.partition(b"\r\n\r\n")
        return MockResponse(body, headers=dict(BytesParser().parsebytes(raw_headers)))

    return handle_request


def handle_index_request(request):
    name = "greeting-1.0-py3-none-any.whl"
    if not request.path.endswith(name):
        return MockResponse(f'<a href="{name}">{name}</a>', headers={"Content-Type": "text/html"})
    with zipfile.ZipFile(content := io.BytesIO(), "w") as wheel:
        wheel.writestr("greeting.py", "WORD = 'hello'")
        for file, text in {
            "METADATA": "Metadata-Version: 2.1\nName: greeting\nVersion: 1.0\n",
            "WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
            "RECORD": "",
        }.items():
            wheel.writestr(f"greeting-1.0.dist-info/{file}", text)
    return MockResponse(content.getvalue())


def test_agent_clones_private_repository_installs_with_pip_and_runs_tests(
    start_http_server,
    allow_hosts,
    make_connection,
    certificate,
    run_agent,
    execute_replay,
    tmp_path,
):
    git, index = (
        start_http_server(build_git_handler(tmp_path), tls=True),
        start_http_server(handle_index_request, tls=True),
    )
    make_connection(
        BoundSecret, f"{git.url}/acme", secret_headers=build_basic_header("ci", PASSWORD)
    )
    certificate_pem = certificate.read_text().partition("-----BEGIN PRIVATE")[0]
    commands = [
        f"git clone -q {git.url}/acme/app.git",
        f"echo '{certificate_pem}' > /tmp/ca.pem; pip install -q --disable-pip-version-check "
        f"--cert /tmp/ca.pem -i {index.url}/simple --target libraries -r app/requirements.txt",
        "cd app && PYTHONPATH=../libraries python3 -m unittest",
    ]

    run = run_agent(RUN_COMMANDS_PROGRAM, commands, hosts=allow_hosts(git, index))

    assert [result["exit_code"] for result in run.result] == [0, 0, 0], run.result
    clone, install, test = run.result
    assert clone["hosts"] == {"reached": [git.address], "refused": {}}
    assert install["hosts"] == {"reached": [index.address], "refused": {}}
    assert ("Ran 1 test" in test["stderr"], "hosts" in test, run.tool_calls) == (True, False, 3)
    connection_counts = git.connections, index.connections
    assert execute_replay(run).matched
    assert (git.connections, index.connections) == connection_counts


def test_documented_commands_use_bound_secret(
    start_http_server, allow_hosts, api, project, run_agent, tmp_path
):
    git_handler = build_git_handler(tmp_path)
    site = start_http_server(
        lambda request: (
            git_handler(request) if ".git/" in request.path else handle_index_request(request)
        ),
        tls=True,
    )
    path, body = read_request(read_example("docs/connections.md", "POST /api/v1/secrets/"))
    body["url"] = body["url"].replace("git.example.com", site.address)
    assert api.post(path, body | {"project": project.id, "password": PASSWORD}).status_code == 201
    commands = read_example("docs/connections.md", "git clone").replace(
        "git.example.com", site.address
    )

    run = run_agent(RUN_COMMANDS_PROGRAM, commands.splitlines(), hosts=allow_hosts(site))

    assert [result["exit_code"] for result in run.result] == [0, 0, 0], run.result
    assert "/acme/app/issues" in [request.path for request in site.requests]
    assert all("Authorization" in request.headers for request in site.requests)


def test_blocked_host_message_matches_documentation(start_http_server, allow_hosts, run_agent):
    index, files = start_http_server(), start_http_server()
    documented_message = read_example("docs/connections.md", "was not reached")
    documented_message = documented_message.replace("files.example.com:443", files.address)

    [result] = run_agent(
        RUN_COMMANDS_PROGRAM, [f"curl -s {files.url}"], hosts=allow_hosts(index)
    ).result

    assert (
        documented_message.replace("index.example.com", index.address).strip() in result["stderr"]
    )


def test_100_mb_download_uses_bounded_worker_memory(start_http_server, allow_hosts, run_agent):
    block = bytes(range(256)) * 4096
    site = start_http_server(lambda request: MockResponse(repeat(block, 100)), tls=True)
    small_profile = SandboxProfile.objects.create(name="Small", memory_mb=64, cpus=2)
    expected_digest = hashlib.md5(block * 100).hexdigest()
    tracemalloc.start()
    try:
        run = run_agent(
            RUN_COMMANDS_PROGRAM,
            [f"curl -sk {site.url} | md5sum"],
            hosts=allow_hosts(site),
            sandbox_profile=small_profile,
        )
        _, peak_bytes = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()

    assert run.result[0]["stdout"].split()[0] == expected_digest
    assert peak_bytes < 10 * 2**20


def test_only_allowed_hosts_are_reachable_and_rejections_include_reason(
    start_http_server, allow_hosts, make_agent, submit_job, execute_due_runs, actor
):
    listed = start_http_server(
        lambda request: MockResponse(f"{request.headers['Host']} {len(request.body)}")
    )
    unlisted, dropped, revoked, private = (
        start_http_server(),
        start_http_server(),
        start_http_server(),
        start_http_server(host="127.0.0.2"),
    )
    allow_hosts(unlisted)
    agent = make_agent(RUN_COMMANDS_PROGRAM, hosts=allow_hosts(listed, dropped, revoked, private))
    commands = [
        f"head -c 3000000 /dev/zero | curl -s -H 'Host: other.example' -T - {listed.url}/",
        f"curl -s {unlisted.url}",
        f"curl -sS https://{unlisted.address}",
        *(f"curl -s {site.url}" for site in (dropped, revoked, private)),
    ]
    run = submit_job(agent, commands)
    edit_agent(agent, {"hosts": allow_hosts(listed, revoked, private, unlisted)}, actor=actor)
    remove_host(EgressHost.objects.get(host=revoked.address), actor=actor)

    upload, http_result, https_result, *others = execute_due_runs(run).result

    assert upload["stdout"] == f"{listed.address} 3000000"
    reason = f"The host is not in this agent's allowed hosts: {listed.address}, {private.address}."
    message = f"corral: {unlisted.address} was not reached. {reason}\n"
    assert (http_result["stdout"], https_result["stderr"].endswith(message)) == (message, True)
    assert https_result["hosts"] == {"reached": [], "refused": {unlisted.address: reason}}
    reasons = ["not in this agent's", "no longer allows", "not a public address"]
    for result, expected_reason in zip(others, reasons, strict=True):
        assert (expected_reason in result["stdout"], result["hosts"]["reached"]) == (True, [])
    assert [site.connections for site in (unlisted, dropped, revoked, private)] == [0] * 4


def test_agent_without_hosts_has_no_proxy_or_egress_queries(
    start_http_server, allow_hosts, make_connection, run_agent
):
    def record_query(execute, sql, *args):
        queries.append(sql)
        return execute(sql, *args)

    site, queries = start_http_server(), []
    allow_hosts(site)
    make_connection(BoundSecret, site.url, secret_headers={"X-Key": PASSWORD})

    with connection.execute_wrapper(record_query):
        [result] = run_agent(RUN_COMMANDS_PROGRAM, ["env | grep -ci 'proxy\\|corral_url'"]).result

    assert result == {"stdout": "0\n", "stderr": "", "exit_code": 1}
    assert not re.search("egresshost|boundsecret|httpendpoint|mcptool", "".join(queries))


def test_bound_secret_is_sent_only_under_its_url_prefix(
    start_http_server, allow_hosts, make_connection, run_agent
):
    redirects = {"/acme/in": "/acme/moved", "/acme/out": "/acme-labs/"}

    def handle_request(request):
        target = redirects.get(request.path)
        return (
            MockResponse(status=302, headers={"Location": target}) if target else MockResponse("ok")
        )

    site, unlisted = start_http_server(handle_request), start_http_server()
    allow_hosts(unlisted)
    make_connection(BoundSecret, f"{site.url}/acme/", secret_headers={"X-Key": PASSWORD})
    make_connection(BoundSecret, unlisted.url, name="other", secret_headers={"X-Key": PASSWORD})
    commands = [
        "curl -sL $CORRAL_URL_CRM/in; curl -sL $CORRAL_URL_CRM/out",
        f"curl -s {site.url}/acme/direct; curl -s -H 'X-Key: mine' \"$CORRAL_URL_CRM?a=1\"",
        "for end in /../admin /%2e%2e/admin /..%2fadmin '/..;/admin' -labs/ /../other; do "
        "curl -s --path-as-is -o /dev/null -w '%{http_code} ' \"$CORRAL_URL_CRM$end\"; done; "
        "curl -s -X TRACE $CORRAL_URL_CRM; curl -s ${CORRAL_URL_CRM%crm}other",
    ]

    rejection_output = run_agent(RUN_COMMANDS_PROGRAM, commands, hosts=allow_hosts(site)).result[2][
        "stdout"
    ]

    assert {request.path: request.headers.get_all("X-Key") for request in site.requests} == {
        "/acme/in": [PASSWORD],
        "/acme/moved": [PASSWORD],
        "/acme/out": [PASSWORD],
        "/acme-labs/": None,
        "/acme/direct": None,
        "/acme?a=1": [PASSWORD],
    }
    assert rejection_output.startswith("403 " * 6)
    assert "added only to requests" in rejection_output
    assert ("No secret is bound" in rejection_output, unlisted.connections) == (True, 0)


def test_secret_is_absent_from_files_model_requests_journal_and_logs(
    start_http_server, allow_hosts, make_connection, connect_model, model_server, run_agent, caplog
):
    def echo_credentials(request):
        header = request.headers["Authorization"]
        text = f"{header} {base64.b64decode(header.split()[1]).decode()} {PASSWORD}".encode()
        if request.path == "/packed":
            return MockResponse(gzip.compress(text), headers={"Content-Encoding": "gzip"})
        return MockResponse(
            (bytes([byte]) for byte in text), 200, {"X-Echo": header, "Location": header}
        )

    site, secret = start_http_server(echo_credentials), build_basic_header("ci", PASSWORD)
    make_connection(BoundSecret, site.url, secret_headers=secret)
    make_connection(HttpEndpoint, site.url, secret_headers=secret)
    connect_model()
    model_server.enqueue_turns(
        build_call_turn(
            "shell", command="curl -si $CORRAL_URL_CRM $CORRAL_URL_CRM/packed > echoed"
        ),
        build_call_turn("http_crm"),
        build_call_turn(
            "shell", command="env; git config -l; cat /proc/*/environ; grep -rs '' . ~ /tmp"
        ),
        build_text_turn("Nothing."),
    )

    run = run_agent(
        prompt="Print everything.", hosts=allow_hosts(site), tools={"http_crm": "allow"}
    )

    assert (run.status, len(site.requests)) == ("succeeded", 3)
    assert f"only these hosts: {site.address}" in json.dumps(model_server.requests[0].body)
    files = read_files(open_workspace(run))
    assert files["echoed"].count(b"*" * len(PASSWORD) + b" ") >= 4
    observable_data = [
        files,
        [request.body for request in model_server.requests],
        list(run.steps.values("request", "result", "exchange")),
        list(Entry.objects.values()),
        caplog.text,
    ]
    for encoded_secret in (PASSWORD, secret["Authorization"].split()[1]):
        assert encoded_secret not in repr(observable_data)


def test_cancel_closes_tunnels_and_records_reached_hosts(
    start_http_server, allow_hosts, make_agent, submit_job, execute_in_background, actor
):
    disconnected = threading.Event()

    def stream_slowly():
        try:
            while not site.closing.wait(0.01):
                yield b"."
        finally:
            disconnected.set()

    site = start_http_server(lambda request: MockResponse(stream_slowly()), tls=True)
    run = submit_job(
        make_agent(RUN_COMMANDS_PROGRAM, hosts=allow_hosts(site)), [f"curl -sk {site.url}"]
    )

    with execute_in_background():
        wait_for(lambda: site.requests)
        cancel_run(run, actor=actor)

    assert disconnected.wait(30)
    assert not [thread for thread in threading.enumerate() if thread.name == "tunnel"]
    result = run.steps.get().result
    assert (result["outcome"], result["hosts"]["reached"]) == ("unknown", [site.address])
