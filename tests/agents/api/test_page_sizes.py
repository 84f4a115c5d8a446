"""Lists of large rows are paged by bytes, and following `next` returns every row."""

import tracemalloc
from datetime import timedelta

import pytest
from django.utils import timezone

from agents.api.streams import RunEventStream
from agents.definitions.agents import edit_agent
from agents.models import Interrupt, Run, Step
from agents.runs.finalization import cancel_run
from common.db import row_sizes
from connections.models import HttpEndpoint, McpServer, McpTool
from content.actions.documents import create_document, edit_document
from tests.support.domain import update_fields

LARGE_TEXT = "x" * 10_000
ROW_COUNT = 5


@pytest.fixture
def small_pages(monkeypatch):
    """Set MAX_PAGE_BYTES so that a page fits two rows that contain LARGE_TEXT."""
    monkeypatch.setattr(row_sizes, "MAX_PAGE_BYTES", 25_000)


def create_steps(run, texts):
    Step.objects.bulk_create(
        Step(run=run, position=index, kind="tool", name="shell", request={}, result={"out": text})
        for index, text in enumerate(texts)
    )


def list_page_lengths(api, path):
    lengths, rows = [], []
    while path:
        page = api.get(path).json()
        lengths.append(len(page["results"]))
        rows += map(str, page["results"])
        path = page["next"]
    assert len(set(rows)) == len(rows)
    return lengths


def test_row_larger_than_byte_limit_is_returned_on_separate_page(
    small_pages, api, agent, submit_job
):
    run = submit_job(agent)
    create_steps(run, ["a", "b", LARGE_TEXT * 3, LARGE_TEXT, LARGE_TEXT, "c", LARGE_TEXT])

    assert list_page_lengths(api, f"runs/{run.id}/steps/") == [2, 1, 3, 1]
    assert list_page_lengths(api, f"runs/{run.id}/steps/?limit=2") == [2, 1, 2, 2]


def test_runs_and_interrupts_are_paged_by_bytes(
    small_pages, api, owner_client, agent, submit_job, plan
):
    update_fields(plan, max_concurrent_runs=ROW_COUNT)
    for run in [submit_job(agent) for _ in range(ROW_COUNT)]:
        create_steps(run, [""])
        deadline = timezone.now() + timedelta(days=1)
        Interrupt.objects.create(
            project=agent.project,
            agent=agent,
            run=run,
            step=run.steps.get(),
            kind="approval",
            escalate_at=deadline,
            deadline=deadline,
            call_path="0",
            tool="web_fetch",
            arguments={"text": LARGE_TEXT},
        )
    Run.objects.update(result=LARGE_TEXT)

    for path in ("runs/", "runs/?status=queued", "interrupts/", "interrupts/?waiting_for=me"):
        assert list_page_lengths(api, path) == [2, 2, 1], path
    assert len(owner_client.get("/attention/").context["page"].rows) == 2


def test_agents_and_documents_are_paged_by_bytes(small_pages, api, project, make_agent, actor):
    for _ in range(ROW_COUNT):
        agent = make_agent(prompt=LARGE_TEXT)
        document = create_document(project, "Notes", LARGE_TEXT, actor=actor)
    for index in range(ROW_COUNT - 1):
        edit_agent(agent, {"name": f"Name {index}"}, actor=actor)
        edit_document(document, title=f"Notes {index}", actor=actor)

    histories = [f"agents/{agent.id}/versions/", f"documents/{document.id}/revisions/"]
    for path in ["agents/", "documents/", "documents/?q=notes", *histories]:
        assert list_page_lengths(api, path) == [2, 2, 1], path


def test_tool_definitions_are_paged_by_bytes(small_pages, api, make_connection):
    server = make_connection(McpServer, "https://example.com/mcp")
    schema = {"type": "object", "description": LARGE_TEXT}
    for index in range(ROW_COUNT):
        make_connection(
            HttpEndpoint, "https://example.com/", name=f"tool_{index}", parameters=schema
        )
        McpTool.objects.create(server=server, name=f"mcp_tool_{index}", accepted=schema)

    for path in ("endpoints/", "mcp-tools/"):
        assert list_page_lengths(api, path) == [2, 2, 1], path


def test_rows_of_later_pages_are_not_loaded(api, agent, submit_job):
    run, step_bytes = submit_job(agent), 3_000_000
    create_steps(run, ["x" * step_bytes] * 20)
    api.get(f"runs/{run.id}/steps/?limit=1")  # Imports are not part of the measurement.

    tracemalloc.start()
    try:
        page = api.get(f"runs/{run.id}/steps/").json()
        _, peak_bytes = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()

    assert len(page["results"]) == 1
    assert peak_bytes < 10 * step_bytes


def test_event_stream_reads_steps_in_batches_limited_by_bytes(
    small_pages, api, agent, submit_job, actor
):
    run = submit_job(agent)
    create_steps(run, [LARGE_TEXT] * ROW_COUNT)
    cancel_run(run, actor=actor)
    stream = RunEventStream(run.id, api.token, 0, 0)

    batches = ["".join(stream._read_events()) for _ in range(3)]

    assert [batch.count("event: step") for batch in batches] == [2, 2, 1]
    assert ["event: end" in batch for batch in batches] == [False, False, True]
