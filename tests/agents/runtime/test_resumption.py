from uuid import uuid4

from django.db import connection, transaction

from agents.definitions.agents import edit_agent
from agents.models import Interrupt, Program, Run, Status, Step
from agents.runs.attempts import claim_run, wake_idle_workers
from agents.runs.files import open_workspace
from agents.runs.finalization import TerminalState, finalize_run
from agents.runs.interrupts import escalate_interrupts, expire_runs
from agents.runs.permits import grant_all_permits
from agents.runtime import tool_steps
from billing.models import Charge, UsageRecord
from common.redis import build_redis_key, get_redis
from sandbox import SANDBOX_TOOLS, Engine, ToolDefinition
from tests.support.model_server import build_call_turn, build_text_turn
from tests.support.runs import get_activity, list_containers, read_files
from tests.support.waiting import wait_for


def test_resume_restores_files_and_reuses_steps(
    connect_model, model_server, run_agent, answer_interrupt, execute_due_runs
):
    connect_model()
    model_server.enqueue_turns(build_text_turn("A haiku."))
    run = run_agent(
        r"""
        import os
        def main(run):
            open("mine", "a").write(run.model("Write."))
            run.shell("head -c 3000000 /dev/urandom > big; chmod 750 big; ln -s big link")
            run.shell(r"touch gone $'odd\xff\nname'; sha256sum big > sum; rm gone")
            run.confirm("Go on?")
            checked = run.shell("sha256sum -c sum; stat -c %a link -L").stdout
            return [checked, open("mine").read(), len(os.listdir())]
        """
    )
    assert run.status == "waiting"
    wait_for(lambda: not list_containers())
    answer_interrupt(run)

    run = execute_due_runs(run)

    assert run.result == ["big: OK\n750\n", "A haiku.", 5]
    steps = list(run.steps.all())
    assert [step.kind for step in steps] == ["model", "tool", "tool", "interrupt", "cache", "tool"]
    assert [step.reused for step in steps] == [True, True, True, True, False, False]
    cache_result = steps[4].result
    assert (cache_result["reused_steps"], cache_result["saved_tokens"]) == (
        4,
        model_server.tokens_served,
    )
    assert (len(model_server.requests), run.tool_calls) == (1, 3)
    assert run.tokens == UsageRecord.objects.get().tokens == model_server.tokens_served


def test_files_are_readable_at_each_step_position(run_agent):
    run = run_agent(
        """
        def main(run):
            run.write_file("a", "1")
            run.shell("echo -n 2 > a; echo -n 3 > b")
            run.shell("rm a")
            open("c", "w").write("4")
        """
    )

    assert [read_files(open_workspace(run, position)) for position in (0, 1, 2, None)] == [
        {"a": b"1"},
        {"a": b"2", "b": b"3"},
        {"b": b"3"},
        {"b": b"3", "c": b"4"},
    ]


def test_directory_listing_order_is_stable_across_resume(
    run_agent, answer_interrupt, execute_due_runs
):
    run = run_agent(
        """
        import glob, os, pathlib
        def main(run):
            run.shell("touch m z a q b")
            for listing in (os.listdir(), glob.glob("*"), map(str, pathlib.Path().iterdir())):
                run.shell("echo " + " ".join(listing))
            return run.confirm("Done?")
        """
    )
    answer_interrupt(run)

    assert execute_due_runs(run).result is True


def test_nondeterministic_program_fails_with_divergence_position(
    run_agent, answer_interrupt, execute_due_runs
):
    run = run_agent(
        """
        import time
        def main(run):
            run.now()
            run.shell(f"echo {time.time_ns()}")
            run.confirm("Go on?")
        """
    )
    answer_interrupt(run)

    run = execute_due_runs(run)

    assert (run.status, run.fault, run.cause) == ("failed", "agent", "diverged")
    assert "at step 1: expected `shell`" in run.reason


def test_prefetched_journal_restores_files_for_each_step(
    run_agent, answer_interrupt, execute_due_runs
):
    run = run_agent(
        """
        import os
        def main(run):
            seen = []
            for number in range(60):
                # Every tenth file is too large to inline in its step, so the guest fetches it.
                run.shell(f"seq {number} {number + (300 if number % 10 else 30000)} | tee file")
                seen.append([open("file").readline(), os.path.getsize("file")])
            run.confirm(f"Go on with {seen}?")
            return len(seen)
        """
    )
    answer_interrupt(run)

    assert execute_due_runs(run).result == 60


def test_waiting_run_resumes_after_prompt_loop_tool_and_agent_changes(
    connect_model,
    model_server,
    run_agent,
    answer_interrupt,
    execute_due_runs,
    worker,
    actor,
    monkeypatch,
):
    connect_model()
    model_server.enqueue_turns(
        build_call_turn("shell", command="ls"),
        build_call_turn("ask_person", question="Go?"),
        build_text_turn("Done."),
    )
    run = run_agent(prompt="The first prompt.")

    worker.prompt_loop = "def main(run): return 'The new loop.'"
    shell = ToolDefinition("shell", "Newly described.", SANDBOX_TOOLS["shell"].parameters)
    monkeypatch.setitem(tool_steps.SANDBOX_TOOLS, "shell", shell)
    edit_agent(run.agent, {"prompt": "The second prompt."}, actor=actor)
    answer_interrupt(run)

    assert execute_due_runs(run).result == "Done."
    assert "Newly described." in str(model_server.requests[-1].body)
    assert model_server.requests[-1].system.endswith("The first prompt.")
    assert run_agent(prompt="Anything.").result == "The new loop."
    assert Program.objects.count() == 2


def test_run_resumes_in_new_container_after_container_loss(
    make_agent, submit_job, execute_in_background, settings
):
    run = submit_job(
        make_agent(
            """
            def main(run):
                run.shell("echo once >> log")
                run.shell("echo half >> log; sleep 2")
                return run.read_file("log")
            """
        )
    )

    with execute_in_background():
        wait_for(lambda: get_activity(run).get("position") == 1)
        Engine(settings.INSTALLATION).remove_container(list_containers()[0].id)

    run = Run.objects.get(id=run.id)
    assert run.result == "once\nhalf\n"
    assert [attempt.outcome for attempt in run.attempts.all()] == ["crashed", "ended"]
    assert Charge.objects.filter(model="").count() == 2


def test_waiting_runs_use_no_containers_or_permits_and_are_not_scanned(
    organization, make_agent, submit_job, run_agent
):
    run_agent("def main(run): run.confirm('Go?')")
    copy_waiting_run(10_000)
    wait_for(lambda: not list_containers())
    assert get_redis().zcard(build_redis_key("slots", organization.id)) == 0

    with transaction.atomic():
        initial_row_count = count_rows_read()
        submit_job(make_agent())
        finalize_run(claim_run(uuid4(), "").run, TerminalState(Status.SUCCEEDED))
        for job in (expire_runs, escalate_interrupts, grant_all_permits, wake_idle_workers):
            job()
        assert count_rows_read() - initial_row_count < 100


def copy_waiting_run(copy_count):
    new_id, step_id = "md5(n::text)::uuid", "-n"
    with connection.cursor() as cursor:
        for model, overrides in [
            (Run, {"id": new_id}),
            (Step, {"id": step_id, "run_id": new_id}),
            (Interrupt, {"id": new_id, "run_id": new_id, "step_id": step_id}),
        ]:
            table = model._meta.db_table
            columns = [field.column for field in model._meta.concrete_fields]
            names = ", ".join(f'"{column}"' for column in columns)
            values = ", ".join(overrides.get(column, f'"{column}"') for column in columns)
            cursor.execute(
                f"INSERT INTO {table} ({names}) "
                f"SELECT {values} FROM {table}, generate_series(1, {copy_count}) n; ANALYZE {table}"
            )


def count_rows_read():
    with connection.cursor() as cursor:
        cursor.execute(
            "SELECT sum(seq_tup_read + idx_tup_fetch) FROM pg_stat_xact_user_tables "
            "WHERE relname IN ('agents_run', 'agents_interrupt')"
        )
        return cursor.fetchone()[0]
