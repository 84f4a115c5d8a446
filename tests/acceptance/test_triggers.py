"""Trigger processing with real beat, control worker and run worker processes."""

from django.utils import timezone

from agents.models import ProcessKind, Schedule
from agents.runs.presence import count_healthy_processes
from content.actions.documents import create_document, publish_document
from tests.support.waiting import wait_for


def wait_for_successful_run(agent):
    return wait_for(agent.runs.filter(status="succeeded").first, 60, interval=0.05)


def test_event_fires_without_tick_and_schedule_fires_once_with_two_beats(
    start_process, sandbox_image, project, make_agent, actor
):
    start_process("worker", CORRAL_POOL_SIZE=0)
    start_process("control")
    event_agent = make_agent(events=["document.published"])
    scheduled_agent = make_agent(schedule="0 0 1 1 *")

    document = publish_document(create_document(project, "News", actor=actor), actor=actor)
    assert wait_for_successful_run(event_agent).result["document"] == str(document.id)

    for _ in range(2):
        start_process("beat")
    wait_for(lambda: count_healthy_processes()[ProcessKind.SCHEDULER] == 2, 60)
    fire_time = timezone.now()
    Schedule.objects.filter(agent=scheduled_agent).update(next_fire_time=fire_time)

    assert wait_for_successful_run(scheduled_agent).result == {"slot": fire_time.isoformat()}
    assert [decision.outcome for decision in scheduled_agent.decisions.all()] == ["fired"]
