import random
from datetime import timedelta
from io import StringIO

import pytest
from django.contrib.sessions.models import Session
from django.core.exceptions import ImproperlyConfigured
from django.core.management import call_command
from django.db import connection

from accounts.actions.signin import create_signin_link
from agents import tasks
from agents.controls.reconciliation import list_discrepancies
from agents.models import Run
from agents.retention.expiry import RETENTION_LOCK_SQL
from agents.retention.pruning import Pruner, prune_expired_data
from agents.runs.files import open_workspace
from agents.runs.forks import fork_run
from agents.runs.removals import DataRemovedError
from common.models import Blob
from common.storage.blobs import list_stored_names
from config.amounts import read_days
from content.actions.media import delete_media, read_media, store_media
from tests.agents.web.factories import finalize_run_as
from tests.support.domain import update_fields
from tests.support.media import add_media
from tests.support.pages import sign_in
from tests.support.retention import make_content, reload_run, store_file, write_file
from tests.support.runs import read_files


def run_prune(*argv):
    call_command("prune", *argv, stdout=(output := StringIO()))
    return output.getvalue()


def test_dry_run_reports_same_counts_as_real_run(agent, submit_job, owner, set_retention, clock):
    finalize_run_as(submit_job(agent), "succeeded")
    sign_in(owner)
    create_signin_link(owner)
    set_retention(journals=7, decisions=7)
    clock.shift(timedelta(days=30))
    sign_in(owner)

    dry_run_output = run_prune("--dry-run")

    for line in ("Journals: 1", "Decisions: 1", "Sessions: 1", "Sign-in links: 1", "kept forever"):
        assert line in dry_run_output
    assert run_prune() == dry_run_output.replace("Would remove", "Removed")
    assert ": 1" not in run_prune()
    assert Session.objects.count() == 1


def test_periodic_prune_runs_in_single_background_thread(
    transactional_db, agent, submit_job, set_retention, clock, settings
):
    run, pruner = finalize_run_as(submit_job(agent), "succeeded"), Pruner()
    set_retention(journals=1)
    clock.shift(timedelta(days=2))

    with connection.cursor() as cursor:
        cursor.execute(RETENTION_LOCK_SQL.replace("xact_", ""))
        thread = pruner.start()
        assert pruner.start() is None
        assert not reload_run(run).journal_removed_at
        cursor.execute("SELECT pg_advisory_unlock_all()")
    thread.join(30)

    assert reload_run(run).journal_removed_at
    assert tasks.start_pruning.name in settings.CELERY_BEAT_SCHEDULE


@pytest.mark.parametrize("text", ["0", "-1", "1.5", "30d", "36501", "9" * 5000])
def test_invalid_retention_days_error_names_variable(text, monkeypatch):
    monkeypatch.setenv("CORRAL_KEEP_FILES_DAYS", text)

    with pytest.raises(ImproperlyConfigured, match="CORRAL_KEEP_FILES_DAYS must be a whole number"):
        read_days("CORRAL_KEEP_FILES_DAYS")


class RetentionSimulation:
    """Applies random operations and tracks the expected content of each run and media file."""

    def __init__(self, seed, agent, submit, actor, clock):
        self.rng = random.Random(seed)
        self.agent, self.submit, self.actor, self.clock = agent, submit, actor, clock
        self.files = {}  # Maps each run to its expected files after each step.
        self.live_runs = []
        self.media = {}

    def choose_content(self):
        """Return one of six contents, so that blobs are shared and are recreated after deletion."""
        return make_content(self.rng.randrange(6))

    def start_run(self):
        self.live_runs.append(run := self.submit(self.agent))
        self.files[run] = []
        self.write_random_file(run)

    def write_random_file(self, run=None):
        if run := run or (self.live_runs and self.rng.choice(self.live_runs)):
            path, content = self.rng.choice("abc"), self.choose_content()
            write_file(run, path, content)
            self.files[run].append([{}, *self.files[run]][-1] | {path: content})

    def create_orphaned_blobs(self):
        store_media(self.agent.project, "lost", [self.choose_content()], actor=self.actor)
        if self.live_runs:
            store_file(self.rng.choice(self.live_runs), "lost", self.choose_content())

    def end_random_run(self):
        if self.live_runs:
            finalize_run_as(self.live_runs.pop(self.rng.randrange(len(self.live_runs))), "failed")

    def fork_random_run(self):
        run = self.rng.choice(list(self.files))
        position = self.rng.randrange(len(self.files[run]))
        try:
            self.live_runs.append(fork := fork_run(run, position, actor=self.actor).run)
            self.files[fork] = self.files[run][: position + 1]
        except DataRemovedError:
            assert run not in self.live_runs

    def upload_media(self):
        content = self.choose_content()
        self.media[add_media(self.agent.project, "a", [content], actor=self.actor)] = content

    def delete_random_media(self):
        if self.media:
            delete_media(media := self.rng.choice(list(self.media)), actor=self.actor)
            del self.media[media]

    def prune_and_verify(self):
        """Advance the clock, prune with a random stop after any batch, and verify retained data."""
        self.clock.shift(timedelta(hours=self.rng.choice([1, 25, 49])))
        assert prune_expired_data(lambda seconds: self.rng.random() < 0.1).problems == []
        for run in Run.objects.select_related("origin"):
            if run.is_nonterminal:
                assert not run.files_removed_at
                assert (run.origin or run).decisions.exists()
            if not run.journal_removed_at:
                assert run.steps.count() == len(self.files[run])
            for position, files in enumerate([] if run.files_removed_at else self.files[run]):
                assert read_files(open_workspace(run, position)) == files
        for media, content in self.media.items():
            assert b"".join(read_media(media)) == content


@pytest.mark.parametrize("seed", range(4))
def test_retained_data_stays_readable_and_unreferenced_blobs_are_deleted(
    seed, agent, plan, submit_job, actor, clock, set_retention, prune_after_days
):
    update_fields(plan, max_concurrent_runs=100)
    simulation = RetentionSimulation(seed, agent, submit_job, actor, clock)
    set_retention(
        **{kind: simulation.rng.choice([1, 3, 6]) for kind in ("journals", "files", "decisions")}
    )
    operations = [
        simulation.start_run,
        simulation.write_random_file,
        simulation.create_orphaned_blobs,
        simulation.fork_random_run,
        simulation.upload_media,
        simulation.delete_random_media,
    ]
    operations += [
        simulation.fork_random_run,
        simulation.end_random_run,
        simulation.end_random_run,
        simulation.end_random_run,
        simulation.delete_random_media,
        simulation.prune_and_verify,
        simulation.prune_and_verify,
    ]

    simulation.start_run()
    for operation in [*simulation.rng.choices(operations, k=80), simulation.prune_and_verify]:
        operation()

    while simulation.live_runs:
        simulation.end_random_run()
    prune_after_days(7)
    prune_after_days(2)
    assert {blob.digest for blob in Blob.objects.all()} == {
        media.sha256 for media in simulation.media
    }
    assert set(list_stored_names()) == {blob.name for blob in Blob.objects.all()}
    assert list_discrepancies() == []
