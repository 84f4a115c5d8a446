"""Kill a worker immediately before and after each commit of a parent and its child."""

from datetime import timedelta

from django.utils import timezone

from agents.controls.reconciliation import list_discrepancies
from agents.models import Attempt, Decision, Run
from agents.runs.attempts import recover_stalled_runs
from agents.runs.children import propagate_run_ends
from agents.runs.permits import grant_all_permits
from billing.models import Charge
from tests.support.crashing_worker import start_crashing_workers
from tests.support.model_server import build_text_turn
from tests.support.runs import list_containers
from tests.support.waiting import wait_for


def test_crash_at_any_commit_starts_and_charges_one_child(
    service_env, sandbox_image, connect_model, model_server, make_agent, submit_job, worker
):
    connect_model()
    model_server.respond = lambda request: build_text_turn("Notes.")
    make_agent("def main(run): return run.model('Write.')", name="Writer")
    code = "def main(run): return run.call_agent('Writer')"
    agent = make_agent(code, tools={"agents_call": "allow"})

    def run_with_crash(crash_boundary):
        """Return True if the worker was killed before the parent's second attempt."""
        run = submit_job(agent)
        was_killed = run_worker(crash_boundary) is None
        has_resumed = run.attempts.filter(number=2).exists()
        stale_timestamp = timezone.now() - timedelta(minutes=1)
        Attempt.objects.filter(ended_at=None).update(last_heartbeat_at=stale_timestamp)
        recover_stalled_runs()
        propagate_run_ends()
        grant_all_permits()
        worker.execute_due_runs()

        run, child = Run.objects.get(id=run.id), run.children.get()
        assert (run.result, run.tool_calls, run.child_count) == ("Notes.", 1, 1)
        assert Charge.objects.filter(run_id=child.id).exclude(model="").count() == 1
        return was_killed and not has_resumed

    with start_crashing_workers(service_env) as run_worker:
        boundary = 0
        while run_with_crash(boundary):
            boundary += 1

    assert boundary >= 12
    assert Decision.objects.count() == Run.objects.count() == 2 * (boundary + 1)
    assert list_discrepancies() == []
    wait_for(lambda: not list_containers())
