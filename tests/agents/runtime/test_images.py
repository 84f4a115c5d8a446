"""Tests that a run, and each run derived from it, uses the image that it began on."""

import pytest

from agents.models import SandboxProfile
from agents.runs.forks import fork_run
from agents.runs.permits import grant_all_permits
from agents.runtime.worker import Worker
from sandbox import DEFAULT_IMAGE
from sandbox.image import BASE_IMAGE
from tests.support.domain import update_fields
from tests.support.pages import read_text
from tests.support.waiting import wait_for

# The version is part of a call, so a resume on another version would diverge.
WAITING_PROGRAM = """
    import sys

    def main(run):
        version = "%d.%d" % sys.version_info[:2]
        run.shell(f"echo {version}")
        run.confirm("Continue?")
        return version
"""
FAILING_PROGRAM = """
    import sys

    def main(run):
        run.now()
        raise ValueError(sys.version_info[:2])
"""


@pytest.fixture
def profile(db):
    return SandboxProfile.objects.create(name="Pinned", image=BASE_IMAGE)


def test_default_image_runs_python_315_syntax_and_node(run_agent, api, owner_client):
    run = run_agent("""
        lazy import json

        def main(run):
            groups = json.loads(run.shell("node -p 'JSON.stringify([[1], [2, 3]])'").stdout)
            return [*group for group in groups]
    """)

    assert run.result == [1, 2, 3]
    assert api.get(f"runs/{run.id}/").json()["sandbox_image"] == DEFAULT_IMAGE
    assert DEFAULT_IMAGE in read_text(owner_client.get(f"/runs/{run.id}/"))


def test_waiting_run_bypasses_the_warm_pool_of_a_new_default_image(
    run_agent, profile, answer_interrupt, settings
):
    run = run_agent(WAITING_PROGRAM, sandbox_profile=profile)
    update_fields(run.version, sandbox_profile=None)
    answer_interrupt(run)

    settings.POOL_SIZE = 1
    worker = Worker()
    worker.start()
    try:
        wait_for(lambda: worker._pool.warm_count == 1)
        grant_all_permits()
        worker.execute_due_runs()
    finally:
        worker.close()

    run.refresh_from_db()
    assert (run.result, run.sandbox_image) == ("3.11", BASE_IMAGE)


def test_profile_change_applies_only_to_new_runs(
    run_agent, profile, submit_job, execute_due_runs, execute_replay, actor
):
    run = run_agent(FAILING_PROGRAM, sandbox_profile=profile)
    update_fields(profile, image=DEFAULT_IMAGE)

    assert execute_replay(run).matched
    for position in (0, None):
        fork = execute_due_runs(fork_run(run, position, actor=actor).run)
        assert (fork.reason, fork.sandbox_image) == ("ValueError: (3, 11)", BASE_IMAGE)
    assert execute_due_runs(submit_job(run.agent)).reason == "ValueError: (3, 15)"


def test_image_that_never_started_is_not_recorded(run_agent, profile, execute_due_runs):
    update_fields(profile, image="corral-absent:1")
    run = run_agent(WAITING_PROGRAM, sandbox_profile=profile)
    assert "No sandbox could be started from corral-absent:1" in run.reason

    update_fields(profile, image=BASE_IMAGE)
    update_fields(run, due_at=run.created_at)
    run = execute_due_runs(run)

    assert (run.status, run.sandbox_image) == ("waiting", BASE_IMAGE)
