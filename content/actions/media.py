"""Actions that store, read and delete media files."""

import hashlib
from collections.abc import Iterable, Iterator
from tempfile import TemporaryFile
from unicodedata import normalize

from django.core.exceptions import ValidationError
from django.db import transaction

from accounts.models import Project
from audit.actors import Actor
from audit.trail import record_entry
from common.errors import ConflictError
from common.models import BlobReference
from common.storage.blobs import BlobStore, confirm_blob_references, release_blob_references
from common.text import make_printable, truncate_text
from content.models import MediaFile
from content.models.media import MAX_MEDIA_BYTES

CHUNK_BYTES = 1024 * 1024
TOO_LARGE_MESSAGE = f"The file exceeds the limit of {MAX_MEDIA_BYTES >> 20} MB."


def store_media(
    project: Project, name: str, content: Iterable[bytes], *, actor: Actor
) -> MediaFile:
    """Upload `content` and return an unsaved row for `record_media`. Call outside a transaction."""
    media = MediaFile(
        project=project, name=_clean_name(name), author=truncate_text(actor.name, 500)
    )
    with TemporaryFile() as temporary_file:
        digest = hashlib.sha256()
        for chunk in content:
            if temporary_file.tell() + len(chunk) > MAX_MEDIA_BYTES:
                raise ValidationError({"file": TOO_LARGE_MESSAGE})
            digest.update(chunk)
            temporary_file.write(chunk)
        media.size, media.sha256 = temporary_file.tell(), digest.hexdigest()
        temporary_file.seek(0)
        BlobStore(project.organization_id, media.id).save(media.sha256, temporary_file)
    return media


@transaction.atomic
def record_media(media: MediaFile, *, actor: Actor) -> MediaFile:
    """Save a row that `store_media` returned. A file with the same name is not replaced."""
    if not confirm_blob_references(media.id):
        raise ConflictError("The upload expired before it was saved. Upload the file again.")
    media.save(force_insert=True)
    _record_audit_entry(media, "media.added", actor)
    return media


@transaction.atomic
def delete_media(media: MediaFile, *, actor: Actor) -> None:
    """Delete `media`. Its blob is garbage-collected once no file or run references it."""
    deleted, _ = MediaFile.objects.filter(id=media.id).delete()
    if deleted:
        release_blob_references(BlobReference.objects.filter(owner_id=media.id))
        _record_audit_entry(media, "media.deleted", actor)


def read_media(media: MediaFile) -> Iterator[bytes]:
    with BlobStore(media.project.organization_id, media.id).open(media.sha256) as blob:
        while chunk := blob.read(CHUNK_BYTES):
            yield chunk


def _clean_name(name: str) -> str:
    name = make_printable(name).replace("\\", "/").rpartition("/")[2]
    name = normalize("NFC", " ".join(name.split()))
    if name in ("", ".", ".."):
        raise ValidationError({"name": "A file name is required."})
    if len(name.encode()) > 255:
        raise ValidationError({"name": "The file name exceeds the limit of 255 bytes."})
    return name


def _record_audit_entry(media: MediaFile, action: str, actor: Actor) -> None:
    record_entry(
        media.project.organization_id,
        action,
        actor=actor,
        project=media.project_id,
        media=media.id,
        size=media.size,
    )
