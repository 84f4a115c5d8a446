import os
from datetime import timedelta

import pytest
from django.core.files.base import ContentFile
from django.core.files.storage import default_storage
from django.core.files.uploadedfile import SimpleUploadedFile
from django.db import transaction

from agents.retention.pruning import prune_expired_data
from agents.runs.files import open_workspace
from common.errors import ConflictError
from common.models import Blob
from common.storage.blobs import DurableStorage, list_stored_names
from common.storage.garbage_collection import delete_unreferenced_blobs
from content.actions.media import delete_media, read_media, record_media, store_media
from tests.agents.web.factories import finalize_run_as
from tests.support.concurrency import run_concurrently
from tests.support.media import add_media
from tests.support.retention import make_content, reload_run, store_file, write_file
from tests.support.runs import read_files

ONE_BLOB_DELETED = {"Stored files": 1}


@pytest.fixture
def add_media_file(project, actor, set_retention):
    return lambda content=b"plan": add_media(project, "plan.txt", [content], actor=actor)


def read_content(media):
    return b"".join(read_media(media))


@pytest.mark.parametrize("storage", ["set_retention", "bucket"])
def test_blob_is_deleted_one_day_after_last_reference(
    storage, request, add_media_file, actor, prune_after_days
):
    request.getfixturevalue(storage)
    first, second = add_media_file(), add_media_file()
    delete_media(first, actor=actor)
    assert (prune_after_days(2), read_content(second)) == ({}, b"plan")

    delete_media(second, actor=actor)
    assert [prune_after_days(0.9), prune_after_days(0.2)] == [{}, ONE_BLOB_DELETED]
    assert (list(list_stored_names()), Blob.objects.count()) == ([], 0)


def test_run_retains_blob_shared_with_deleted_media(
    add_media_file, agent, submit_job, actor, prune_after_days
):
    media = add_media_file(make_content(0))
    write_file(run := submit_job(agent), "a", make_content(0))
    finalize_run_as(run, "succeeded")
    delete_media(media, actor=actor)

    assert [prune_after_days(2), prune_after_days(2), Blob.objects.count()] == [{}, {}, 1]
    assert read_files(open_workspace(reload_run(run))) == {"a": make_content(0)}


def test_blob_of_uncommitted_step_is_deleted_after_run_ends(agent, submit_job, prune_after_days):
    write_file(run := submit_job(agent), "a", make_content(0))
    store_file(run, "lost", make_content(1))
    last_checkpoint = store_file(run, "b", make_content(2))
    assert [prune_after_days(2), prune_after_days(2)] == [{}, {}]

    run = finalize_run_as(run, "succeeded", checkpoint=last_checkpoint)

    assert [prune_after_days(2), prune_after_days(2)] == [{}, ONE_BLOB_DELETED]
    assert read_files(open_workspace(run)) == {"a": make_content(0), "b": make_content(2)}


def test_unreadable_checkpoint_retains_all_blobs_of_run(agent, submit_job, prune_after_days):
    store_file(run := submit_job(agent), "a", make_content(0))
    finalize_run_as(run, "succeeded", checkpoint=b"CRL\x09 from a later release")

    assert [prune_after_days(2), prune_after_days(2), Blob.objects.count()] == [{}, {}, 1]


def test_blob_of_unsaved_media_is_deleted_and_late_save_conflicts(project, actor, prune_after_days):
    unsaved_media = store_media(project, "plan.txt", [b"plan"], actor=actor)

    assert [prune_after_days(2), prune_after_days(2)] == [{}, ONE_BLOB_DELETED]
    with pytest.raises(ConflictError, match="Upload the file again"):
        record_media(unsaved_media, actor=actor)


def test_repeated_upload_creates_one_file(project, owner, make_api_client, prune_after_days):
    def upload_file():
        body = {"project": project.id, "file": SimpleUploadedFile("a", b"a")}
        return client.post("/api/v1/media/", body, headers={"Idempotency-Key": "key"}).json()

    client = make_api_client(owner).client
    assert upload_file() == upload_file()
    assert [prune_after_days(2), prune_after_days(2), read_content(project.media.get())] == [
        {},
        {},
        b"a",
    ]


class HookedStorage(DurableStorage):
    """A storage that runs `before_delete_hooks` immediately before each deletion."""

    before_delete_hooks = []

    def delete(self, name):
        while self.before_delete_hooks:
            self.before_delete_hooks.pop()()
        super().delete(name)


def test_content_saved_during_deletion_is_preserved(
    add_media_file, actor, settings, prune_after_days
):
    settings.STORAGES = {**settings.STORAGES, "default": {"BACKEND": f"{__name__}.HookedStorage"}}
    delete_media(add_media_file(), actor=actor)
    recreated_media = []
    HookedStorage.before_delete_hooks.append(lambda: recreated_media.append(add_media_file()))

    assert prune_after_days(2) == ONE_BLOB_DELETED
    assert (read_content(recreated_media[0]), len(list(list_stored_names()))) == (b"plan", 1)


def test_failed_deletion_is_retried(add_media_file, actor, settings, clock, prune_after_days):
    settings.STORAGES = {**settings.STORAGES, "default": {"BACKEND": f"{__name__}.HookedStorage"}}
    delete_media(add_media_file(), actor=actor)
    HookedStorage.before_delete_hooks.append(lambda: default_storage.open("missing"))
    clock.shift(timedelta(days=2))
    with pytest.raises(FileNotFoundError):
        delete_unreferenced_blobs()

    assert (prune_after_days(0), list(list_stored_names())) == (ONE_BLOB_DELETED, [])


def test_blob_locked_for_reuse_is_skipped(transactional_db, add_media_file, actor, clock):
    delete_media(add_media_file(), actor=actor)
    clock.shift(timedelta(days=2))

    with transaction.atomic():
        media = add_media_file()
        assert run_concurrently(delete_unreferenced_blobs) == [None]

    assert (delete_unreferenced_blobs(), read_content(media)) == (0, b"plan")


def test_nothing_is_deleted_from_storage_shared_with_another_installation(
    add_media_file, actor, prune_after_days, clock
):
    delete_media(add_media_file(), actor=actor)
    default_storage.save("keepers/other", ContentFile(b""))
    clock.shift(timedelta(days=2))

    assert "delete keepers/other" in prune_expired_data().problems[0]
    default_storage.delete("keepers/other")
    assert prune_after_days(0) == ONE_BLOB_DELETED


def test_only_stale_temporary_files_are_deleted(add_media_file, settings, prune_after_days):
    add_media_file()
    stale, fresh = (settings.MEDIA_ROOT / "drafts" / name for name in ("a.part", "b.part"))
    stale.touch()
    fresh.touch()
    os.utime(stale, (0, 0))

    assert prune_after_days(0) == {"Temporary files": 1}
    assert (stale.exists(), fresh.exists()) == (False, True)
