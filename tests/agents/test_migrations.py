"""Tests that migrations preserve rows stored under an earlier schema."""

import pytest
from django.core.management import call_command
from django.db import connection

from agents.models import Interrupt, Run, SandboxProfile
from agents.runs.finalization import cancel_run
from agents.runs.forks import fork_run
from sandbox import DEFAULT_IMAGE
from tests.support.domain import update_fields


def run_migrations(*target):
    connection.close()
    call_command("migrate", *target, verbosity=0, skip_checks=True)


def test_migration_backfills_interrupt_agent(make_interrupt):
    interrupts = [make_interrupt("confirm"), make_interrupt("approve")]

    try:
        run_migrations("agents", "0001")
    finally:
        run_migrations()

    stored_rows = Interrupt.objects.order_by("created_at").values_list("id", "agent", "kind")
    assert list(stored_rows) == [
        (interrupt.id, interrupt.run.agent_id, interrupt.kind) for interrupt in interrupts
    ]


@pytest.mark.parametrize(
    ("configured_image", "expected_image"),
    [(DEFAULT_IMAGE, "corral-sandbox:1"), ("acme/default:7", "acme/default:7")],
)
def test_migration_records_the_image_of_started_runs(
    transactional_db, make_agent, submit_job, actor, settings, configured_image, expected_image
):
    settings.SANDBOX_IMAGE = configured_image
    expected_images = {}
    for image in (None, "", "acme/profile:3"):
        profile = image is not None and SandboxProfile.objects.create(name=image, image=image)
        started, queued = (
            submit_job(make_agent(sandbox_profile=profile or None)) for _ in range(2)
        )
        update_fields(started, attempt_count=1)
        cancel_run(started, actor=actor)
        fork = fork_run(Run.objects.get(id=started.id), actor=actor).run
        expected_images |= dict.fromkeys([started.id, fork.id], image or expected_image)
        expected_images[queued.id] = ""

    try:
        run_migrations("agents", "0007")
    finally:
        run_migrations()

    assert dict(Run.objects.values_list("id", "sandbox_image")) == expected_images
