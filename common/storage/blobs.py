"""Content-addressed blob storage, deduplicated per organization by SHA-256.

A reference is committed before the file is written, so any blob that a row can refer to is already
protected from garbage collection.
"""

import os
import posixpath
import re
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path
from shutil import copyfileobj
from typing import BinaryIO, cast
from uuid import UUID, uuid4

from django.core.files import File
from django.core.files.storage import FileSystemStorage, default_storage
from django.db import connection, transaction
from django.db.models import QuerySet
from django.utils import timezone

from common.db.pooling import release_connection
from common.models import Blob, BlobReference

GRACE_PERIOD = timedelta(hours=24)
"""How long a blob is retained after its last reference, for running downloads and backups."""
TEMPORARY_DIRECTORY, INSTALLATIONS_DIRECTORY = "drafts", "keepers"
"""The storage directories that contain no blobs."""
ORGANIZATION_DIRECTORY_PATTERN = re.compile("[0-9a-f-]{36}")

# The no-op update locks the row, so the blob cannot be marked for deletion before the reference
# commits.
ADD_REFERENCE_SQL = """
    WITH blob AS (
        INSERT INTO common_blob (id, organization_id, digest, is_pending_deletion)
        VALUES (%s, %s, %s, false)
        ON CONFLICT (organization_id, digest) WHERE NOT is_pending_deletion
        DO UPDATE SET is_pending_deletion = false
        RETURNING id
    ), use AS (
        INSERT INTO common_blobreference (blob_id, owner_id, check_at) SELECT id, %s, %s FROM blob
        ON CONFLICT DO NOTHING
    )
    SELECT id FROM blob
"""


@dataclass(frozen=True)
class BlobStore:
    """Blob access for `owner_id`.

    Outside a transaction, each method releases the database connection before storage I/O.
    """

    organization_id: UUID
    owner_id: UUID

    def save(self, digest: str, content: BinaryIO) -> None:
        """Reference the blob with `digest`, and write `content` unless it is already stored.

        Call it outside any transaction: a rollback would leave an orphaned file.
        """
        with connection.cursor() as cursor:
            check_at = timezone.now() + GRACE_PERIOD
            cursor.execute(
                ADD_REFERENCE_SQL, [uuid4(), self.organization_id, digest, self.owner_id, check_at]
            )
            blob = Blob(cursor.fetchone()[0], self.organization_id, digest)
        release_connection()
        if not default_storage.exists(blob.name):
            default_storage.save(blob.name, File(content))

    def open(self, digest: str) -> BinaryIO:
        stored = Blob.objects.filter(
            organization_id=self.organization_id, is_pending_deletion=False
        )
        blob = stored.filter(digest=digest).first()
        release_connection()
        if blob is None:
            raise FileNotFoundError(f"No blob has the digest {digest}.")
        return cast(BinaryIO, default_storage.open(blob.name))


def confirm_blob_references(owner_id: UUID) -> bool:
    """Mark all blob references of `owner_id` as confirmed. Return False if it has none."""
    return bool(BlobReference.objects.filter(owner_id=owner_id).update(check_at=None))


def copy_blob_references(owner_id: UUID, target_owner_id: UUID) -> None:
    """Copy the blob references of `owner_id` to `target_owner_id`.

    The caller must prevent the source references from being released concurrently.
    """
    blob_ids = BlobReference.objects.filter(owner_id=owner_id).values_list("blob", flat=True)
    check_at = timezone.now() + GRACE_PERIOD
    BlobReference.objects.bulk_create(
        BlobReference(blob_id=id, owner_id=target_owner_id, check_at=check_at) for id in blob_ids
    )


@transaction.atomic(savepoint=False)
def release_blob_references(references: QuerySet[BlobReference]) -> int:
    """Delete `references` and return their count.

    Their blobs become eligible for garbage collection after GRACE_PERIOD.
    """
    blobs = Blob.objects.filter(id__in=references.values("blob")).order_by("id")
    ids = list(blobs.select_for_update(no_key=True).values_list("id", flat=True))
    Blob.objects.filter(id__in=ids).update(delete_after=timezone.now() + GRACE_PERIOD)
    return references.filter(blob__in=ids).delete()[0]


def list_stored_names(directory: str = "") -> Iterator[str]:
    """Yield the name of every blob file under `directory`, skipping unrelated bucket contents."""
    try:
        directories, files = default_storage.listdir(directory)
    except FileNotFoundError:
        return
    if directory:
        yield from (posixpath.join(directory, name) for name in files)
    for name in directories:
        if directory or ORGANIZATION_DIRECTORY_PATTERN.fullmatch(name):
            yield from list_stored_names(posixpath.join(directory, name))


def list_referenced_names() -> tuple[set[str], set[str]]:
    """Return the file names of all referenced blobs, and of those with a confirmed reference."""
    referenced, confirmed = set(), set()
    fields = ("check_at", "blob", "blob__organization_id", "blob__digest")
    for check_at, *blob in BlobReference.objects.values_list(*fields).iterator():
        referenced.add(name := Blob(*blob).name)
        if check_at is None:
            confirmed.add(name)
    release_connection()
    return referenced, confirmed


class DurableStorage(FileSystemStorage):
    """File system storage with atomic, fsynced writes: a crash never leaves a partial file."""

    def get_available_name(self, name: str, max_length: int | None = None) -> str:
        return name

    def _save(self, name: str, content: File[bytes]) -> str:
        path, temporary_directory = Path(self.path(name)), Path(self.path(TEMPORARY_DIRECTORY))
        for directory in (Path(self.location), temporary_directory, path.parent):
            directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile(
            dir=temporary_directory, suffix=".part", delete=False
        ) as temporary_file:
            try:
                content.seek(0)
                copyfileobj(content, temporary_file)
                temporary_file.flush()
                os.fsync(temporary_file.fileno())
                Path(temporary_file.name).replace(path)
            finally:
                Path(temporary_file.name).unlink(missing_ok=True)
        descriptor = os.open(path.parent, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
        return name
