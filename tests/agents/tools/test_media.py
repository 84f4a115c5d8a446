import random
import threading

import pytest
from django.db import connection

from agents.runs.files import open_workspace
from agents.runs.finalization import cancel_run
from audit.models import Entry
from common.models import Blob
from common.storage.blobs import DurableStorage
from content.actions.media import read_media
from content.models import MediaFile
from tests.support.domain import make_project
from tests.support.media import add_media
from tests.support.runs import read_files
from tests.support.waiting import wait_for

CONTENT = random.Random(0).randbytes(2_500_000)


@pytest.fixture
def media(project, actor):
    return add_media(project, "scan.bin", [CONTENT], actor=actor)


def test_media_round_trips_through_workspace_across_interrupts(
    media, run_agent, answer_interrupt, execute_due_runs, execute_replay
):
    run = run_agent(
        """
        def main(run):
            (file,) = run.tool("media_list")["media"]
            run.tool("media_copy", id=file["id"])
            open("copy.bin", "wb").write(open("scan.bin", "rb").read()[::-1])
            return run.tool("media_save", path="/workspace/copy.bin")
        """,
        tools={"media_list": "allow", "media_copy": "confirm", "media_save": "confirm"},
    )
    assert "scan.bin" in answer_interrupt(run).preview["title"]
    assert "2,500,000 bytes" in answer_interrupt(execute_due_runs(run)).preview["title"]

    run = execute_due_runs(run)

    saved = MediaFile.objects.get(id=run.result["id"], name="copy.bin")
    assert b"".join(read_media(saved)) == CONTENT[::-1]
    assert read_files(open_workspace(run)) == {"scan.bin": CONTENT, "copy.bin": CONTENT[::-1]}
    assert Entry.objects.get(action="media.added", actor_kind="agent").run_id == run.id
    assert execute_replay(run).matched


def test_rejected_call_has_no_effect_and_preserves_workspace_files(
    media, actor, run_agent, execute_replay
):
    foreign = add_media(make_project(), "theirs.txt", [b"theirs"], actor=actor)
    run = run_agent(
        """
        import os
        def main(run):
            os.symlink("/etc/passwd", "link")
            os.truncate(os.open("huge", os.O_CREAT | os.O_RDWR), 51 << 20)
            results = [run.step("tool", name, arguments) for name, arguments in run.input]
            return [result["error"] for result in results], sorted(os.listdir())
        """,
        [
            ["media_copy", {}],
            ["media_copy", {"id": str(foreign.id)}],
            ["media_copy", {"id": str(media.id), "path": "/usr/scan.bin"}],
            ["media_save", {"path": "link"}],
            ["media_save", {"path": "../etc/passwd"}],
            ["media_save", {"path": "huge"}],
        ],
        tools={"media_copy": "allow", "media_save": "allow"},
    )

    errors, files = run.result
    causes = ["required", "no media file", "Read-only", "no file at", "no file at", "50 MB"]
    assert [cause in error for cause, error in zip(causes, errors, strict=True)] == [True] * 6
    assert (files, MediaFile.objects.count()) == (["huge", "link"], 2)
    assert execute_replay(run).matched


def test_approval_applies_only_to_previewed_file_content(
    run_agent, answer_interrupt, execute_due_runs
):
    run = run_agent(
        """
        import os
        def main(run):
            run.now()
            open("a", "wb").write(os.urandom(16))
            return run.tool("media_save", path="a")
        """,
        tools={"media_save": "confirm"},
    )
    previewed_sha256 = answer_interrupt(run).preview["sha256"]

    assert MediaFile.objects.get(id=execute_due_runs(run).result["id"]).sha256 == previewed_sha256


class BlockingStorage(DurableStorage):
    """Storage whose writes block until `write_allowed` is set."""

    write_allowed = threading.Event()
    writer_connections = []

    def _save(self, name, content):
        self.writer_connections.append(connection.connection)
        assert self.write_allowed.wait(60)
        return super()._save(name, content)


def test_slow_storage_does_not_block_cancel_or_use_database_connection(
    settings, make_agent, submit_job, execute_in_background, actor
):
    settings.STORAGES = {**settings.STORAGES, "default": {"BACKEND": f"{__name__}.BlockingStorage"}}
    code = "def main(run):\n    open('a', 'w').write('a')\n    run.tool('media_save', path='a')"
    run = submit_job(make_agent(code, tools={"media_save": "allow"}))

    with execute_in_background():
        try:
            wait_for(lambda: BlockingStorage.writer_connections)
            assert cancel_run(run, actor=actor).status == "canceled"
        finally:
            BlockingStorage.write_allowed.set()

    assert BlockingStorage.writer_connections == [None]
    assert not MediaFile.objects.exists()


def test_agent_without_tool_access_stores_no_blob(run_agent):
    run = run_agent(
        """
        def main(run):
            open("a", "w").write("a")
            return run.step("tool", "media_save", {"path": "a"})
        """
    )

    assert "access list" in run.result["error"]
    assert not Blob.objects.exists()
