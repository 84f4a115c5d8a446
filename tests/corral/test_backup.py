"""`write_archive` under concurrent storage changes. tests/acceptance covers the commands."""

import tarfile
from io import BytesIO
from uuid import UUID

import pytest
from django.core.files.base import ContentFile
from django.core.files.storage import default_storage

from common.storage.blobs import GRACE_PERIOD, BlobStore, list_stored_names
from corral.backup import write_archive
from corral.stack.errors import StackError
from tests.support.media import add_media
from tests.support.retention import make_content, write_file

pytestmark = pytest.mark.usefixtures("db", "set_retention")


class CallbackBuffer(BytesIO):
    """A buffer that invokes `callback` on its first write, partway through the first blob."""

    def __init__(self, callback):
        super().__init__()
        self.pending = [callback]

    def write(self, data):
        if self.pending:
            self.pending.pop()()
        return super().write(data)

    def list_names(self):
        with tarfile.open(fileobj=BytesIO(self.getvalue())) as archive:
            return archive.getnames()


def store_two_files():
    for name in "ab":
        default_storage.save(f"{UUID(int=1)}/00/{name}", ContentFile(make_content(name)))
    return list(list_stored_names())


@pytest.mark.parametrize("storage", ["set_retention", "bucket"])
def test_blob_deleted_after_listing_is_skipped(storage, request):
    request.getfixturevalue(storage)
    first, second = store_two_files()
    output = CallbackBuffer(lambda: default_storage.delete(second))

    assert write_archive(output) == set()
    assert output.list_names() == ["manifest.json", f"files/{first}", "database.dump"]


def test_backup_exceeding_grace_period_omits_database_dump(clock):
    store_two_files()
    output = CallbackBuffer(lambda: clock.shift(GRACE_PERIOD))

    with pytest.raises(StackError, match="over a day"):
        write_archive(output)
    assert b"database.dump" not in output.getvalue()


def test_backup_with_wrong_storage_returns_missing_blob_names(
    agent, submit_job, settings, tmp_path
):
    write_file(submit_job(agent), "notes", make_content(1))
    names = set(list_stored_names())
    settings.MEDIA_ROOT = tmp_path / "elsewhere"

    assert write_archive(BytesIO()) == names != set()


def test_missing_blobs_include_confirmed_but_not_unconfirmed(project, actor):
    add_media(project, "lost.txt", [b"lost"], actor=actor)
    [lost] = list_stored_names()
    BlobStore(project.organization_id, project.id).save("0" * 64, BytesIO())
    for name in list(list_stored_names()):
        default_storage.delete(name)
    add_media(project, "kept.txt", [b"kept"], actor=actor)

    assert write_archive(BytesIO()) == {lost}


def test_archive_excludes_unrelated_bucket_objects(bucket):
    bucket.objects |= {f"corral/copy/{UUID(int=1)}/00/a": b"Another's", "corral/notes.txt": b"Too"}
    output = CallbackBuffer(lambda: None)

    write_archive(output)

    assert output.list_names() == ["manifest.json", "database.dump"]
