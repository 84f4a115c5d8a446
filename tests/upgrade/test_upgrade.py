"""Each release's backup, made by create_backup.py, is restored and used with the current code."""

import json
from datetime import UTC, datetime
from pathlib import Path

import psycopg
import pytest
from standardwebhooks import Webhook

from config.environment import STACK_FILE, read_variables
from tests.support.stack import Stack
from tests.support.waiting import wait_for
from tests.upgrade.client import Client, create_staff_client
from tests.upgrade.services import LOOPBACK_ENV, start_services

BACKUP_DIRECTORIES = sorted((Path(__file__).parent / "backups").iterdir())
SERVICE_BY_TABLE = {
    "billing_languagemodel": "model",
    "connections_boundsecret": "site",
    "connections_httpendpoint": "site",
    "connections_mcpserver": "mcp",
}


@pytest.mark.parametrize("directory", BACKUP_DIRECTORIES, ids=lambda directory: directory.name)
def test_released_backup_restores_all_data_and_waiting_runs_finish(directory, sandbox_image):
    stack = Stack(LOOPBACK_ENV)
    stack.run_command("restore", directory / "backup.tar.xz")

    with start_services() as services, stack:
        restored = RestoredInstallation(stack, services, directory)
        restored.check_stored_responses()
        restored.check_stored_files()
        restored.check_ledger_and_audit_trail()

        restored.redirect_connections()
        restored.check_and_release_kill_switch()
        restored.check_and_resume_spend()
        restored.check_waiting_runs_finish()
        restored.check_replay_and_fork()
        restored.check_model_key_and_connection_secrets()
        restored.check_webhook_and_notification_secrets()
        restored.check_editor_agent_gates()
        restored.check_schedule()
        restored.check_ledger_and_audit_trail()


def select_expected_fields(actual, expected):
    """Return `actual` without the keys that `expected` lacks: a later release may add fields."""
    if isinstance(actual, dict) and isinstance(expected, dict):
        shared_keys = actual.keys() & expected.keys()
        return {key: select_expected_fields(actual[key], expected[key]) for key in shared_keys}
    if isinstance(actual, list) and isinstance(expected, list) and len(actual) == len(expected):
        return list(map(select_expected_fields, actual, expected, strict=True))
    return actual


class RestoredInstallation:
    def __init__(self, stack, services, directory):
        self.stack, self.services = stack, services
        self.manifest = json.loads((directory / "manifest.json").read_text())
        tokens = self.manifest["tokens"]
        self.clients = {user: Client(stack.url, token) for user, token in tokens.items()}
        self.owner = self.clients["owner"]
        self.staff = create_staff_client(stack)

    def get_agent(self, name):
        return {"id": self.manifest["agents"][name]}

    def wait_for_result(self, client, run):
        run = client.wait_for_run(run, timeout=120)
        assert run["status"] == "succeeded", run
        return run["result"]

    def check_stored_responses(self):
        for user, responses in self.manifest["responses"].items():
            for path, expected in responses.items():
                actual = self.clients[user].request_json("GET", path)
                assert select_expected_fields(actual, expected) == expected, path

    def check_stored_files(self):
        for name, run in (self.manifest["finished_runs"] | self.manifest["waiting_runs"]).items():
            assert self.clients[run["user"]].hash_files(run["id"]) == run["files"], name

    def check_ledger_and_audit_trail(self):
        self.stack.run_command("reconcile")
        self.stack.run_command("verify_audit")

    def redirect_connections(self):
        """Rewrite the stored URLs to this test's ports in SQL.

        An API update would clear their secrets.
        """
        old, new = self.manifest["authorities"], self.services.authorities
        database_url = read_variables(self.stack.data_directory / STACK_FILE)["DATABASE_URL"]
        with psycopg.connect(database_url) as connection:
            for table, service in SERVICE_BY_TABLE.items():
                query = f"UPDATE {table} SET url = replace(url, %s, %s)"
                assert connection.execute(query, [old[service], new[service]]).rowcount
        [project] = self.owner.list_results("projects/")
        if new["site"] != old["site"]:
            self.owner.request_json(
                "POST", "hosts/", {"project": project["id"], "host": new["site"]}
            )
        agent_path = f"agents/{self.manifest['agents']['integrations']}/"
        self.owner.request_json("PATCH", agent_path, {"hosts": [new["site"]]})
        receiver_path = f"receivers/{self.manifest['receiver']['id']}/"
        self.owner.request_json("PATCH", receiver_path, {"url": f"{self.services.site.url}/alerts"})

    def check_and_release_kill_switch(self):
        [kill_switch] = self.staff.list_results("staff/kill-switches/")
        assert "restored from a backup" in kill_switch["reason"]
        self.stack.run_command("release")

    def check_and_resume_spend(self):
        first, second = (
            f"organizations/{self.manifest['organizations'][user]}/"
            for user in ("owner", "customer")
        )
        customer = self.clients["customer"]
        for client, path, agent, reason in (
            (self.owner, first, "succeeded", "Budget review"),
            (customer, second, "failed", "Unpaid invoice"),
        ):
            assert client.request_json("GET", f"{path}spend/")["pause_reason"] == reason
            response = client.post(f"agents/{self.manifest['agents'][agent]}/runs/", {})
            assert (response.status_code, response.json()["cause"]) == (409, "paused")

        assert not self.owner.request_json("POST", f"{first}spend/resume/", {})["paused"]
        customer.post(f"{second}spend/resume/", {})
        assert customer.request_json("GET", f"{second}spend/")["paused_by_staff"]
        self.staff.request_json("POST", f"staff/{second}resume/", {})
        spend = customer.request_json("GET", f"{second}spend/")
        assert (spend["paused"], spend["monthly_token_quota"]) == (False, 500_000)

    def check_waiting_runs_finish(self):
        waiting_runs = self.manifest["waiting_runs"]
        for run in waiting_runs.values():
            client = self.clients[run["user"]]
            [interrupt] = client.list_results(f"interrupts/?run={run['id']}")
            client.request_json("POST", f"interrupts/{interrupt['id']}/approve/", {})

        for name, run in waiting_runs.items():
            client = self.clients[run["user"]]
            assert self.wait_for_result(client, run) == run["final_result"], name
            assert client.hash_files(run["id"]).items() >= run["final_files"].items(), name
            image = client.request_json("GET", f"runs/{run['id']}/")["sandbox_image"]
            assert image == "corral-sandbox:1", name

        # Each prompt run had made three of its five model calls, and none of them is repeated.
        model_server = self.services.model_server
        prompt_run_count = sum(name.startswith("prompt-") for name in waiting_runs)
        result_counts = [
            sum(message["role"] == "tool" for message in request.messages)
            for request in model_server.requests
        ]
        assert sorted(result_counts) == [3] * prompt_run_count + [4] * prompt_run_count
        assert model_server.rejections == []
        documents = self.clients["customer"].list_results("documents/")
        assert sorted((document["title"], document["state"]) for document in documents) == [
            ("Report by anthropic", "published"),
            ("Report by openai", "draft"),
        ]

    def check_replay_and_fork(self):
        run = self.manifest["finished_runs"]["succeeded"]
        replay_url = self.owner.request_json("POST", f"runs/{run['id']}/replay/", {})["url"]
        wait_for(
            lambda: self.owner.request_json("GET", replay_url)["matched"] is not None, 120, 0.1
        )
        assert self.owner.request_json("GET", replay_url)["matched"]

        fork = self.owner.request_json("POST", f"runs/{run['id']}/fork/", {"position": 1})
        expected = {"reply": "Echo: Summarize.", "lines": 10000}
        assert self.wait_for_result(self.owner, fork) == expected
        assert self.owner.hash_files(fork["id"]) == run["files"]

    def check_model_key_and_connection_secrets(self):
        """Check that the secrets were restored. Each service returns 401 without its secret."""
        run = self.owner.start_run(self.get_agent("integrations"))
        expected = ["Echo: Hello.", {"closed": 7}, "accepted", "accepted"]
        assert self.wait_for_result(self.owner, run) == expected

    def check_webhook_and_notification_secrets(self):
        webhook, order, now = self.manifest["webhook"], {"order": 42}, datetime.now(UTC)
        headers = {
            "webhook-id": "first",
            "webhook-timestamp": str(int(now.timestamp())),
            "webhook-signature": Webhook(webhook["secret"]).sign("first", now, json.dumps(order)),
        }
        response = self.owner.post(f"webhooks/{webhook['id']}/deliveries/", order, headers=headers)
        assert response.status_code == 202, response.text
        runs_path = f"runs/?agent={self.manifest['agents']['subscriber']}"
        [run] = wait_for(lambda: self.owner.list_results(runs_path), 120, 0.1)
        assert self.wait_for_result(self.owner, run) == order

        def list_notifications():
            return [
                request
                for request in self.services.site.requests
                if run["id"].encode() in request.body
            ]

        request = wait_for(list_notifications, 120)[0]
        verifier = Webhook(self.manifest["receiver"]["secret"])
        assert verifier.verify(request.body, dict(request.headers))["type"] == "run.succeeded"

    def check_editor_agent_gates(self):
        editor = self.clients["editor"]
        run = editor.start_run(self.get_agent("ungated"))
        assert self.wait_for_result(editor, run) == "published"

    def check_schedule(self):
        def get_next_fire_time():
            path = f"schedules/?agent={self.manifest['agents']['scheduled']}"
            [schedule] = self.owner.list_results(path)
            return datetime.fromisoformat(schedule["next_slot"])

        wait_for(lambda: get_next_fire_time() > datetime.now(UTC), 120, 0.1)
        assert f"{get_next_fire_time():%m-%d %H:%M}" == "02-29 00:30"
