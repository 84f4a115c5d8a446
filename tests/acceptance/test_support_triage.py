"""examples/support-triage.yaml on a real `corral up`, with a worker killed during the burst.

Set CORRAL_TEST_BURST_SIZE to change the number of tickets.
"""

import os
import signal
import threading
from collections import Counter
from itertools import groupby, pairwise
from operator import itemgetter

from agents.definitions.examples import load_examples
from tests.support.model_server import build_text_turn
from tests.support.stack import Stack
from tests.support.waiting import wait_for

BURST_SIZE = int(os.environ.get("CORRAL_TEST_BURST_SIZE", "6"))
CUSTOMER_COUNT = max(BURST_SIZE // 3, 1)
WEBHOOK_FIELDS = {
    "name": "Help desk",
    "scheme": "header",
    "event_type": "ticket",
    "type_field": "action",
    "subject_field": "customer",
}


class HelpDesk:
    """An API client that simulates the help desk, the approver and the customers."""

    def __init__(self, api):
        self._api = api
        self.agent = api.create_agent(**load_examples()["support-triage"].definition)
        self._webhook = api.post("webhooks/", WEBHOOK_FIELDS | {"project": self.agent["project"]})
        self._answered_ids = set()

    def send_webhook(self, action, id, text):
        webhook = self._webhook.json()
        body = {"action": action, "id": id, "customer": f"c{id % CUSTOMER_COUNT}", "text": text}
        headers = {"X-Webhook-Secret": webhook["secret"]}
        response = self._api.post(f"webhooks/{webhook['id']}/deliveries/", body, headers=headers)
        assert response.status_code == 202, response.text

    def list_rows(self, path):
        rows = []
        while path:
            page = self._api.get(path).json()
            rows += page["results"]
            path = page["next"] and page["next"].partition("/api/v1/")[2]
        return rows

    def respond_to_runs(self):
        """Edit each draft, and answer each reply. Return the runs once all have ended."""
        for interrupt in self.list_rows("interrupts/?state=pending"):
            edit = {"value": f"Edited: {interrupt['default']}"}
            assert self._api.post(f"interrupts/{interrupt['id']}/approve/", edit).status_code == 200
        runs = self.list_rows(f"runs/?agent={self.agent['id']}")
        for run in runs:
            if run["waiting_for"] == "event" and run["id"] not in self._answered_ids:
                self._answered_ids.add(run["id"])
                id = self._api.get(f"runs/{run['id']}/").json()["input"]["id"]
                self.send_webhook("replied", id, f"answer {id}")
        return len(runs) == BURST_SIZE and all(run["finished_at"] for run in runs) and runs


def test_each_ticket_gets_one_edited_reply_and_one_follow_up_in_customer_order(model_server):
    has_stalled = threading.Event()

    def respond(request):
        last_line = request.messages[-1]["text"].splitlines()[-1]
        if last_line == "Customer: answer 0" and not has_stalled.is_set():
            has_stalled.set()
            return build_text_turn("never", stall_after=0)
        return build_text_turn(f"Re {last_line}")

    model_server.respond = respond
    env = {
        "CORRAL_MODEL": "compatible:scripted",
        "CORRAL_MODEL_URL": model_server.get_base_url("compatible"),
        "CORRAL_SILENCE_SECONDS": 6,
    }
    with Stack(env) as stack:
        help_desk = HelpDesk(stack.api)
        for id in range(BURST_SIZE):
            help_desk.send_webhook("created", id, f"problem {id}")
        timeout = 120 + 5 * BURST_SIZE
        wait_for(lambda: help_desk.respond_to_runs() or has_stalled.is_set(), timeout, 0.3)
        os.kill(stack.pids["worker"], signal.SIGKILL)
        summaries = wait_for(help_desk.respond_to_runs, timeout, 0.3)

        runs = [stack.api.get(f"runs/{run['id']}/").json() for run in summaries]
        documents = help_desk.list_rows(f"documents/?project={help_desk.agent['project']}")
        stack.run_command("reconcile")

    assert has_stalled.is_set()
    assert {run["input"]["id"]: (run["status"], run["result"]) for run in runs} == {
        id: (
            "succeeded",
            {"reply": f"Edited: Re problem {id}", "follow_up": f"Re Customer: answer {id}"},
        )
        for id in range(BURST_SIZE)
    }
    assert Counter(row["title"] for row in documents if " to ticket " in row["title"]) == {
        f"{kind} to ticket {id}": 1 for id in range(BURST_SIZE) for kind in ("Reply", "Follow-up")
    }
    runs.sort(key=lambda run: (run["subject"], run["input"]["id"]))
    for _, customer_runs in groupby(runs, itemgetter("subject")):
        for earlier, later in pairwise(customer_runs):
            assert earlier["finished_at"] <= later["started_at"]
