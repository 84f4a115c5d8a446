from agents.models import Status
from agents.runs.finalization import TerminalState, finalize_run
from content.actions.documents import create_document, publish_document
from content.actions.facts import set_fact
from tests.support.domain import make_project
from tests.support.media import add_media


def test_world_step_has_distinct_kind_and_is_not_reexecuted_on_resume(
    project, actor, run_agent, answer_interrupt, execute_due_runs
):
    set_fact(project, "stock", 3, actor=actor)
    code = "def main(run): return [run.world()['facts'], run.confirm('?'), run.world()['facts']]"
    run = run_agent(code, tools={"world": "allow"})
    set_fact(project, "stock", 2, actor=actor)
    answer_interrupt(run)

    assert execute_due_runs(run).result == [{"stock": 3}, True, {"stock": 2}]
    assert [step.kind for step in run.steps.all()] == ["world", "interrupt", "cache", "world"]


def test_world_summarizes_only_run_project(execute_tool, project, actor):
    for target_project in (project, make_project()):
        drafts = [
            create_document(target_project, f"Page {number}", actor=actor) for number in range(12)
        ]
        publish_document(drafts[0], actor=actor)
        add_media(target_project, "logo.png", [], actor=actor)
        set_fact(target_project, target_project.organization.name, True, actor=actor)

    world = execute_tool("world")

    documents = world["documents"]
    assert (documents["drafts"], documents["published"], len(documents["recent"])) == (11, 1, 10)
    assert documents["recent"][0]["title"] == "Page 0"
    assert (world["media"]["count"], world["facts"]) == (1, {project.organization.name: True})


def test_world_lists_agent_recent_results_and_truncates_long_ones(
    execute_tool, agent, make_agent, submit_job
):
    for target_agent, result in (
        (agent, {"seen": 7}),
        (agent, "x" * 9000),
        (make_agent(), "Another's"),
    ):
        finalize_run(submit_job(target_agent), TerminalState(Status.CANCELED), result=result)

    long, short = execute_tool("world")["recent_runs"]

    assert (short["status"], short["result"]) == ("canceled", {"seen": 7})
    assert (long["result"], len(long["result_start"])) == (None, 4000)
