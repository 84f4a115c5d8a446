"""Retention test helpers: runs with real checkpoints and blobs but no sandbox, and a mock clock."""

import hashlib
import random
from datetime import timedelta
from io import BytesIO

import pytest
import time_machine
from django.utils import timezone

from agents.models import Run, Step
from agents.retention.pruning import prune_expired_data
from agents.runs.files import open_workspace
from sandbox import Profile
from sandbox.checkpoint_builder import MAX_INLINE_BYTES, CheckpointBuilder


def make_content(seed):
    """Return random bytes for `seed` that exceed `MAX_INLINE_BYTES` and so need a blob."""
    return random.Random(seed).randbytes(MAX_INLINE_BYTES + 1)


def store_file(run, path, content):
    """Return a checkpoint that adds `content` at `path` to the workspace of `run`."""
    builder = CheckpointBuilder(open_workspace(reload_run(run)), Profile(), BytesIO())
    builder.add_chunk(content)
    chunks = [hashlib.sha256(content).hexdigest()]
    builder.add_changes({path: ["file", 0o644, 0, len(content), chunks, ""]})
    return builder.commit_checkpoint()


def write_file(run, path, content):
    position = run.steps.count()
    Step.objects.create(
        run=run,
        position=position,
        call=position,
        kind="tool",
        name="shell",
        request={"command": "write"},
        result={"stdout": "", "stderr": "", "exit_code": 0},
        checkpoint=store_file(run, path, content),
    )


def reload_run(run):
    return Run.with_replays.get(id=run.id)


@pytest.fixture
def set_retention(settings, tmp_path):
    """Return a function that sets retention in days, such as `journals=30`.

    The fixture also gives the test its own `MEDIA_ROOT`.
    """
    settings.MEDIA_ROOT = tmp_path / "files"

    def set_retention(**days):
        for kind, count in days.items():
            setattr(settings, f"KEEP_{kind.upper()}_DAYS", count)

    return set_retention


@pytest.fixture
def clock():
    with time_machine.travel(timezone.now()) as clock:
        yield clock


@pytest.fixture
def prune_after_days(set_retention, clock):
    """Return a function that advances the clock by `days`, prunes, and returns nonzero counts."""

    def prune_after_days(days):
        clock.shift(timedelta(days=days))
        report = prune_expired_data()
        assert report.problems == []
        return {name: count for name, count in report.counts.items() if count}

    return prune_after_days
