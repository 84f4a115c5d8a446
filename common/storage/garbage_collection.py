"""Garbage collection of unreferenced blobs, and of temporary files left by a crash."""

from contextlib import suppress
from pathlib import Path

from django.conf import settings
from django.core.files.base import ContentFile
from django.core.files.storage import default_storage
from django.db import transaction
from django.db.models import Exists, OuterRef, QuerySet
from django.utils import timezone

from common.db.pooling import release_connection
from common.errors import ConflictError
from common.models import Blob, BlobReference
from common.storage.blobs import (
    GRACE_PERIOD,
    INSTALLATIONS_DIRECTORY,
    TEMPORARY_DIRECTORY,
    DurableStorage,
)

BLOBS_PER_BATCH = 50
IS_REFERENCED = Exists(BlobReference.objects.filter(blob=OuterRef("id")))


def list_unreferenced_blobs() -> QuerySet[Blob]:
    return _filter_released_blobs().exclude(IS_REFERENCED)


def delete_unreferenced_blobs() -> int | None:
    """Delete a batch of unreferenced blobs. Return the count, or None if no blob was due."""
    if not _filter_released_blobs().exists():
        return None
    _require_exclusive_storage()
    with transaction.atomic():
        due = _filter_released_blobs().select_for_update(no_key=True, skip_locked=True)
        ids = list(due.order_by("delete_after").values_list("id", flat=True)[:BLOBS_PER_BATCH])
        # These statements run after the locking one, so they see every reference committed before
        # the lock.
        batch = Blob.objects.filter(id__in=ids)
        batch.filter(IS_REFERENCED).update(delete_after=None)
        batch.exclude(delete_after=None).update(is_pending_deletion=True)
        pending_deletion = list(batch.filter(is_pending_deletion=True))
    release_connection()
    for blob in pending_deletion:
        default_storage.delete(blob.name)
    Blob.objects.filter(id__in=[blob.id for blob in pending_deletion]).delete()
    return len(pending_deletion) if ids else None


def register_installation() -> None:
    """Write this installation's marker file, so that others can detect a shared storage."""
    name = f"{INSTALLATIONS_DIRECTORY}/{settings.INSTALLATION}"
    if not default_storage.exists(name):
        default_storage.save(name, ContentFile(b""))


def list_stale_temporary_files() -> list[Path]:
    if not isinstance(default_storage, DurableStorage):
        return []
    stale, cutoff = [], (timezone.now() - GRACE_PERIOD).timestamp()
    for path in Path(default_storage.path(TEMPORARY_DIRECTORY)).glob("*.part"):
        with suppress(FileNotFoundError):
            if path.stat().st_mtime < cutoff:
                stale.append(path)
    return stale


def delete_stale_temporary_files() -> int | None:
    paths = list_stale_temporary_files()
    for path in paths:
        path.unlink(missing_ok=True)
    return len(paths) or None


def _filter_released_blobs() -> QuerySet[Blob]:
    return Blob.objects.filter(delete_after__lte=timezone.now())


def _require_exclusive_storage() -> None:
    """Raise ConflictError if the storage contains another installation's marker file.

    A restored copy that shares the original's bucket references the same files.
    """
    register_installation()
    if other_installations := set(default_storage.listdir(INSTALLATIONS_DIRECTORY)[1]) - {
        settings.INSTALLATION
    }:
        name = f"{INSTALLATIONS_DIRECTORY}/{min(other_installations)}"
        raise ConflictError(
            "No stored file is deleted, because another installation shares the storage. If that "
            f"installation no longer exists, delete {name} from storage."
        )
