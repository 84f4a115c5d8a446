"""Kill a real worker between an external call and the commit of its journal row."""

from datetime import timedelta

from django.utils import timezone

from agents.models import Attempt, Run
from agents.runs.attempts import recover_stalled_runs
from connections.actions.hosts import allow_host
from connections.models import HttpEndpoint
from tests.support.waiting import wait_for

CALL_THEN_READ_PROGRAM = """
    def main(run):
        open("before", "w").write("kept")
        result = run.step("tool", *run.input)
        return [result, run.shell("cat before; ls").stdout]
"""


def test_call_sent_by_killed_worker_is_not_repeated_and_has_unknown_outcome(
    start_http_server,
    make_connection,
    project,
    actor,
    make_agent,
    submit_job,
    start_process,
    execute_due_runs,
    execute_replay,
):
    site = start_http_server(lambda request: site.closing.wait() and None)
    make_connection(HttpEndpoint, f"{site.url}/pay", timeout_seconds=300)
    hosts = [allow_host(project, site.address, actor=actor).host]
    agent = make_agent(CALL_THEN_READ_PROGRAM, tools={"http_crm": "allow"}, hosts=hosts)
    command = {"command": f"touch during; curl -d 1 {site.url}/push"}
    runs = [submit_job(agent, ["http_crm", {}]), submit_job(agent, ["shell", command])]
    worker_process = start_process(
        "worker", CORRAL_OUTBOUND_NETWORKS="127.0.0.1", CORRAL_POOL_SIZE=0
    )
    wait_for(lambda: len(site.requests) == 2, 90)

    worker_process.kill()
    Attempt.objects.update(last_heartbeat_at=timezone.now() - timedelta(minutes=1))
    recover_stalled_runs()
    execute_due_runs()

    for run in Run.objects.filter(id__in=[run.id for run in runs]):
        assert (run.status, run.tool_calls) == ("succeeded", 2)
        step_result, files = run.result
        assert (step_result["outcome"], "not repeated" in step_result["error"]) == ("unknown", True)
        assert files == "keptbefore\n"
        assert [step.kind for step in run.steps.all()] == ["tool", "cache", "tool"]
        assert run.steps.first().result == step_result
        assert execute_replay(run).matched
    keys = {request.path: request.headers["Idempotency-Key"] for request in site.requests}
    assert runs[0].steps.first().result["idempotency_key"] == keys["/pay"]
    assert len(site.requests) == 2
