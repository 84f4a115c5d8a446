"""Create this release's backup for test_upgrade.py.

    python -m tests.manage shell -c "from tests.upgrade.create_backup import main; main()"

Run it once, on the commit that is released, and never replace an earlier release's backup. It needs
`faketime`: the installation starts in the previous month, so that it has usage to invoice.
"""

import hashlib
import json
import lzma
import re
import socket
import subprocess
import tarfile
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path

import psycopg
from django.conf import settings

from corral.stack.postgres import Postgres
from tests.support.model_server import PROVIDERS
from tests.support.stack import Stack
from tests.support.waiting import wait_for
from tests.upgrade import programs
from tests.upgrade.client import Client, create_staff_client
from tests.upgrade.services import LOOPBACK_ENV, MCP_TOKEN, SITE_TOKEN, start_services

OUTPUT_DIRECTORY = Path(__file__).parent / "backups" / version("corral")
LARGE_TEXT = "".join(f"{number}\n" for number in range(1, 10001))
DOCUMENT_TOOLS = {"documents_create": "allow", "documents_publish": "approve"}


class Scenario:
    """Populates an installation through its API, and records the expected state in `manifest`."""

    def __init__(self, stack, services):
        self.stack, self.services = stack, services
        model_urls = {name: services.model_server.get_base_url(name) for name in PROVIDERS}
        tokens = json.loads(self.call_seeding(f"create_accounts({model_urls})"))
        tokens["owner"] = stack.api.token
        self.clients = {user: Client(stack.url, token) for user, token in tokens.items()}
        self.manifest = {"tokens": tokens, "agents": {}, "finished_runs": {}, "waiting_runs": {}}

    def call_seeding(self, expression):
        command = f"from tests.upgrade import seeding; seeding.{expression}"
        return self.stack.run_command("shell", "--verbosity=0", f"--command={command}")

    def create_resource(self, user, path, **fields):
        client = self.clients[user]
        [project] = client.list_results("projects/")
        return client.request_json("POST", path, {"project": project["id"], **fields})

    def create_agent(self, user, name, **fields):
        agent = self.create_resource(user, "agents/", name=name, **fields)
        self.manifest["agents"][name] = agent["id"]
        return agent

    def start_run(self, user, name, input=None, **fields):
        return self.clients[user].start_run(self.create_agent(user, name, **fields), input)

    def wait_for_status(self, user, run, status):
        def get_status():
            return self.clients[user].request_json("GET", f"runs/{run['id']}/")["status"]

        wait_for(lambda: get_status() not in ("queued", "running"), 120, 0.2)
        assert get_status() == status, self.clients[user].request_json("GET", f"runs/{run['id']}/")

    def record_finished_run(self, user, name, run, status):
        self.wait_for_status(user, run, status)
        files = self.clients[user].hash_files(run["id"])
        self.manifest["finished_runs"][name] = {"user": user, "id": run["id"], "files": files}

    def add_waiting_run(self, user, name, result, small_text, **fields):
        """Start a run and wait for it to suspend.

        `result` and `small_text`, the content of small.txt, are the values expected after it
        finishes.
        """
        run = self.start_run(user, name, **fields)
        self.wait_for_status(user, run, "waiting")
        texts = {"small.txt": small_text, "large.txt": LARGE_TEXT}
        self.manifest["waiting_runs"][name] = {
            "user": user,
            "id": run["id"],
            "files": self.clients[user].hash_files(run["id"]),
            "final_result": result,
            "final_files": {
                path: hashlib.sha256(text.encode()).hexdigest() for path, text in texts.items()
            },
        }

    def add_invoiced_run(self):
        run = self.start_run("customer", "invoiced", code=programs.INVOICED)
        self.record_finished_run("customer", "invoiced", run, "succeeded")

    def add_connections(self):
        site = self.services.site
        headers = {"Authorization": f"Bearer {SITE_TOKEN}"}
        private = {"url": f"{site.url}/private", "secret_headers": headers}
        self.create_resource("owner", "hosts/", host=site.address)
        self.create_resource("owner", "secrets/", name="site", **private)
        private["url"] += "/status"
        self.create_resource("owner", "endpoints/", name="status", method="GET", **private)
        headers = {"Authorization": f"Bearer {MCP_TOKEN}"}
        self.create_resource(
            "owner", "mcp-servers/", name="desk", url=self.services.mcp_url, secret_headers=headers
        )
        self.manifest["authorities"] = self.services.authorities
        webhook = self.create_resource(
            "owner", "webhooks/", name="Shop", event_type="order.paid", scheme="standard"
        )
        receiver = self.create_resource(
            "owner", "receivers/", name="Alerts", url=f"{site.url}/alerts", topics=["run.succeeded"]
        )
        for name, record in {"webhook": webhook, "receiver": receiver}.items():
            self.manifest[name] = {"id": record["id"], "secret": record["secret"]}

    def add_triggered_agents(self):
        self.create_agent("owner", "subscriber", code=programs.ECHO, events=["order.paid"])
        self.create_agent(
            "owner", "scheduled", code=programs.ECHO, schedule="30 9 29 2 *", timezone="Asia/Tokyo"
        )

    def add_finished_runs(self):
        owner, model_server = self.clients["owner"], self.services.model_server
        run = self.start_run("owner", "succeeded", code=programs.REPORTER)
        self.record_finished_run("owner", "succeeded", run, "succeeded")
        fork = owner.request_json("POST", f"runs/{run['id']}/fork/", {"position": 1})
        self.record_finished_run("owner", "fork", fork, "succeeded")

        run = self.start_run("customer", "failed", code=programs.FAILING)
        self.record_finished_run("customer", "failed", run, "failed")

        run = self.start_run("customer", "canceled", code=programs.STALLED)
        model_server.wait_until(lambda: model_server.stalled_count == 1)
        self.clients["customer"].request_json(
            "POST", f"runs/{run['id']}/cancel/", {"reason": "Too slow"}
        )
        self.record_finished_run("customer", "canceled", run, "canceled")

        tools = dict.fromkeys(DOCUMENT_TOOLS, "allow")
        run = self.start_run("editor", "ungated", code=programs.EDITOR, tools=tools)
        self.record_finished_run("editor", "ungated", run, "succeeded")

        tools = {"mcp_desk_close_ticket": "allow", "http_status": "allow"}
        hosts = [self.services.site.address]
        run = self.start_run(
            "owner", "integrations", code=programs.INTEGRATIONS, tools=tools, hosts=hosts
        )
        self.record_finished_run("owner", "integrations", run, "succeeded")

    def add_waiting_runs(self):
        for provider in PROVIDERS:
            self.add_waiting_run(
                "owner" if provider == "compatible" else "customer",
                f"prompt-{provider}",
                "large.txt: OK\nsmall.txt: OK",
                "small\nresumed\n",
                prompt="Write the files and the report, then verify the files.",
                model=f"{provider}:scripted",
                tools=DOCUMENT_TOOLS if provider == "anthropic" else {"documents_create": "allow"},
            )
        self.add_waiting_run(
            "owner",
            "code-gate",
            ["published", "10000\n755\n"],
            "small\n",
            code=programs.PUBLISHER,
            tools=DOCUMENT_TOOLS,
        )
        for journal_mode in ("delete", "wal"):
            self.add_waiting_run(
                "owner",
                f"sqlite-{journal_mode}",
                {"approved": True, "rows": [0, 1, 2, 3]},
                "0\n1\n2\n3\n",
                code=programs.DATABASE,
                input=journal_mode,
            )
        self.call_seeding("extend_deadlines()")

    def pause_spend(self):
        """Pause the first organization as its owner, and the second as staff."""
        owner, customer = self.clients["owner"], self.clients["customer"]
        [first], [second] = (client.list_results("organizations/") for client in (owner, customer))
        self.manifest["organizations"] = {"owner": first["id"], "customer": second["id"]}
        limits = {"monthly_token_quota": 500_000, "billing_details": "1 Example Street"}
        customer.request_json("PATCH", f"organizations/{second['id']}/spend/", limits)
        owner.request_json(
            "POST", f"organizations/{first['id']}/spend/pause/", {"reason": "Budget review"}
        )
        path = f"staff/organizations/{second['id']}/pause/"
        create_staff_client(self.stack).request_json("POST", path, {"reason": "Unpaid invoice"})

    def record_responses(self):
        """Record each GET response that neither a restore nor a later date may change."""
        paths = {
            user: [f"{name}/" for name in ("documents", "usage")] for user in ("owner", "customer")
        }
        paths["editor"] = []
        paths["owner"] += ["secrets/", "endpoints/", "mcp-tools/", "hosts/", "webhooks/"]
        for user in ("owner", "customer"):
            client = self.clients[user]
            [invoice] = client.list_results("invoices/")
            paths[user].append(f"invoices/{invoice['id']}/")
            paths[user] += [
                f"agents/{agent['id']}/versions/" for agent in client.list_results("agents/")
            ]
        for run in (self.manifest["finished_runs"] | self.manifest["waiting_runs"]).values():
            paths[run["user"]] += [f"runs/{run['id']}/{part}" for part in ("", "steps/", "files/")]
        self.manifest["responses"] = {
            user: {path: self.clients[user].request_json("GET", path) for path in user_paths}
            for user, user_paths in paths.items()
        }


def build_faketime_env():
    """Return the variables that set a process's clock to the middle of the previous month."""
    offset = f"-{datetime.now(UTC).day + 15}d"
    command = ["faketime", "-m", "-f", offset, "printenv", "LD_PRELOAD"]
    library = subprocess.check_output(command, text=True).strip()
    return {"LD_PRELOAD": library, "FAKETIME": offset}


def replace_host_name(stack):
    """Replace this machine's name in the stopped installation's records of its processes."""
    postgres = Postgres(stack.data_directory / "postgres")
    postgres.start()
    try:
        with psycopg.connect(postgres.url) as connection:
            connection.execute("UPDATE agents_process SET host = 'host.example'")
    finally:
        postgres.stop()


def check_no_host_details(archive_path, manifest_text, stack):
    """Fail if the archive or the manifest has this machine's host name or one of its paths."""
    with tarfile.open(archive_path) as archive:
        members = {member.name: archive.extractfile(member).read() for member in archive}
    dump = members.pop("database.dump")
    sql = subprocess.check_output(["pg_restore", "--file=-"], input=dump)
    content = b"\n".join([sql, manifest_text.encode(), *members.values()])
    for detail in (
        socket.gethostname(),
        stack.temporary_directory,
        Path(__file__).parents[2],
        Path.home(),
    ):
        pattern = rf".{{0,80}}(?<![\w-]){re.escape(str(detail))}(?![\w-])".encode()
        match = re.search(pattern, content)
        assert not match, f"The backup contains {detail}: {match[0]}"


def main():
    if OUTPUT_DIRECTORY.exists():
        raise SystemExit(f"{OUTPUT_DIRECTORY} exists. Raise the version in pyproject.toml first.")
    faketime_env = build_faketime_env()
    # redis-server does not start under libfaketime, so use the Redis of `tests.manage`.
    env = {"REDIS_URL": settings.REDIS_URL, **LOOPBACK_ENV, **faketime_env}
    with start_services() as services, Stack(env) as stack:
        scenario = Scenario(stack, services)
        scenario.add_invoiced_run()
        # Containers use the real clock, and file timestamps must be consistent with step
        # timestamps.
        stack.stop()
        stack.env = {name: value for name, value in stack.env.items() if name not in faketime_env}
        stack.start()
        stack.run_command("close_invoices")
        scenario.add_connections()
        scenario.add_triggered_agents()
        scenario.add_finished_runs()
        scenario.add_waiting_runs()
        scenario.pause_spend()
        stack.run_command("reconcile")
        scenario.record_responses()
        stack.stop()
        replace_host_name(stack)

        archive_path = stack.temporary_directory / "backup.tar"
        stack.run_command("backup", archive_path)
        manifest_text = json.dumps(scenario.manifest, indent=1, ensure_ascii=False) + "\n"
        check_no_host_details(archive_path, manifest_text, stack)
        OUTPUT_DIRECTORY.mkdir(parents=True)
        (OUTPUT_DIRECTORY / "backup.tar.xz").write_bytes(lzma.compress(archive_path.read_bytes()))
        (OUTPUT_DIRECTORY / "manifest.json").write_text(manifest_text)
