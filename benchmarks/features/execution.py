"""Scenarios for runs: submitting, reading, approving and canceling."""

import json

from benchmarks.features.timer import ScenarioTimer, generate_text
from tests.support.waiting import wait_for

NOOP_PROGRAM = "def main(run): pass"
STEPS_PROGRAM = """
def main(run):
    for number in range(run.input - 1):
        run.write_file("count", str(number))
    run.confirm("Continue?")
"""
FILES_PROGRAM = """
def main(run):
    for number in range(run.input):
        with open(f"file-{number}", "w") as file:
            print(number, file=file)
    run.shell(f"head -c {run.input}000 /dev/urandom > large")
"""


def time_jobs(timer: ScenarioTimer, size: int) -> None:
    owner, agent = timer.owner, timer.create_agent(NOOP_PROGRAM)
    input = [{"line": line} for line in generate_text(size * 3 // 4).splitlines()]
    file = timer.corral.stack.temporary_directory / "input.json"
    file.write_text(text := json.dumps(input))
    with timer.corral.freeze_process("worker"):
        run = timer.corral.start_run(agent, input)
        timer.time_call(
            "Submit", "Page", lambda: owner.submit_form(f"/agents/{agent}/run/", input=text)
        )
        timer.time_call("Submit", "API", lambda: timer.corral.start_run(agent, input))
        timer.time_tool("submit_job", agent=agent, input=input)
        timer.time_command("run", agent, "--input", f"@{file}")
        timer.time_reads("Read the run", f"/runs/{run}/", f"runs/{run}/")
        owner.post(f"agents/{agent}/archive/")


def time_journal(timer: ScenarioTimer, step_count: int) -> None:
    owner, corral = timer.owner, timer.corral
    run = corral.start_run(timer.create_agent(STEPS_PROGRAM), step_count)
    corral.wait_for_status(run, "waiting", interval=0.1)
    [[interrupt_id]] = corral.execute_sql("SELECT id FROM agents_interrupt WHERE run_id = %s", run)
    with timer.time_once("Approve, to the run's end", "API"):
        owner.post(f"interrupts/{interrupt_id}/approve/")
        corral.wait_for_status(run, interval=0.01)
    timer.time_reads("Read the run", f"/runs/{run}/", f"runs/{run}/")
    timer.time_reads("First steps", f"runs/{run}/steps/")
    timer.time_reads("Event stream, whole", f"runs/{run}/events/")
    timer.time_reads("List files", f"/runs/{run}/files/", f"runs/{run}/files/")
    timer.time_tool("get_run", run=run)
    timer.time_tool("get_journal", run=run)
    timer.time_command("follow", run)
    with timer.time_once("Replay, to its end", "API"):
        corral.wait_for_status(owner.post(f"runs/{run}/replay/")["id"], interval=0.01)
    with timer.time_once("Fork at the last step", "API"):
        fork = owner.post(f"runs/{run}/fork/", {"position": step_count - 1})["id"]
    owner.post(f"runs/{fork}/cancel/")


def time_files(timer: ScenarioTimer, file_count: int) -> None:
    run = timer.corral.start_run(timer.create_agent(FILES_PROGRAM), file_count)
    timer.corral.wait_for_status(run, interval=0.1)
    files = f"runs/{run}/files/"
    timer.time_reads("Read the run", f"/runs/{run}/")
    timer.time_reads("List files", f"/{files}", files)
    with timer.time_once("List files, every page", "API"):
        page = {"next": f"/api/v1/{files}?limit=200"}
        while page["next"]:
            page = timer.owner.http.get(page["next"]).raise_for_status().json()
    paths = f"/{files}download/?path=large", f"{files}content/?path=large"
    timer.time_reads("Download one of as many kB", *paths)


def time_interrupts(timer: ScenarioTimer, interrupt_count: int) -> None:
    agent = timer.create_agent(STEPS_PROGRAM)
    for _ in range(interrupt_count):
        timer.corral.start_run(agent, 1)
    interrupts_sql = "SELECT id FROM agents_interrupt WHERE agent_id = %s"
    wait_for(
        lambda: len(timer.corral.execute_sql(interrupts_sql, agent)) == interrupt_count,
        timeout=120,
        interval=0.2,
    )
    interrupt_ids = [id for [id] in timer.corral.execute_sql(interrupts_sql, agent)]
    timer.time_reads("List", "/attention/", "interrupts/?waiting_for=me")
    timer.time_tool("list_attention")
    timer.time_command("attention")
    with timer.time_once("Approve", "Page"):
        timer.owner.submit_form(f"/attention/{interrupt_ids.pop()}/answer/", answer="approve")
    timer.time_command("approve", interrupt_ids.pop())
    timer.time_command("reject", interrupt_ids.pop())
    timer.owner.post(f"agents/{agent}/archive/")


def time_cancel_and_halt(timer: ScenarioTimer, run_count: int) -> None:
    """Time cancel, kill switch and pause on `run_count` queued runs, with the worker frozen."""
    owner, agent = timer.owner, timer.create_agent(NOOP_PROGRAM)
    spend_path, reason_fields = (
        f"organizations/{timer.organization}/spend/",
        {"reason": "Benchmark."},
    )

    def queue_runs() -> list[str]:
        return [timer.corral.start_run(agent) for _ in range(run_count)]

    with timer.corral.freeze_process("worker"):
        runs = queue_runs()
        timer.time_reads("Home", "/")
        timer.time_reads("Why didn't it run?", f"/agents/{agent}/why/", f"agents/{agent}/why/")
        timer.time_tool("list_runs", agent=agent)
        timer.time_command("runs", agent)
        with timer.time_once("`cancel_run`", "MCP"):
            owner.call_tool("cancel_run", run=runs.pop())
        timer.time_command("cancel", runs.pop())
        with timer.time_once("Kill switch, until all are halted", "API"):
            switch = owner.post("kill-switches/", {"agent": agent, **reason_fields})["id"]
        owner.send_request("POST", f"kill-switches/{switch}/lift/", json={})
        queue_runs()
        with timer.time_once("Pause, until all are halted", "Page"):
            owner.submit_form(f"/spend/{timer.organization}/pause/", **reason_fields)
        owner.post(f"{spend_path}resume/")
