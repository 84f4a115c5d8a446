"""Releases blob references whose owning row was never committed, for example after a crash."""

from uuid import UUID

from django.db import transaction
from django.db.models import QuerySet
from django.utils import timezone

from agents.models import Run, Step
from common.models import BlobReference
from common.storage.blobs import GRACE_PERIOD, confirm_blob_references, release_blob_references
from sandbox import CheckpointError
from sandbox.checkpoint import decode_checkpoint


def release_orphaned_references() -> int | None:
    """Release the references of the next due owner that none of its checkpoints contain.

    Return the number released, or None if no owner is due for a check.
    """
    due_references = BlobReference.objects.filter(check_at__lte=timezone.now()).order_by("check_at")
    if (owner_id := due_references.values_list("owner_id", flat=True).first()) is None:
        return None
    unchecked_references = BlobReference.objects.filter(owner_id=owner_id, check_at__isnull=False)
    runs = Run.with_replays.filter(id=owner_id)
    if (run := runs.only("status").first()) is None:
        # A media file's reference is confirmed in the transaction that saves its row.
        return release_blob_references(unchecked_references)
    if (
        run.is_nonterminal
        or (referenced_digests := _read_referenced_digests(runs, owner_id)) is None
    ):
        unchecked_references.update(check_at=timezone.now() + GRACE_PERIOD)
        return 0
    with transaction.atomic():
        # Block until a fork that is copying these references has committed.
        runs.select_for_update().values("id").get()
        released_count = release_blob_references(
            unchecked_references.exclude(blob__digest__in=referenced_digests)
        )
        confirm_blob_references(owner_id)
    return released_count


def _read_referenced_digests(runs: QuerySet[Run], run_id: UUID) -> set[str] | None:
    """Return the blob digests in the run's checkpoints.

    Return None if a checkpoint cannot be decoded, because it could reference any blob.
    """
    digests = set()
    for rows in (Step.objects.filter(run=run_id), runs):
        checkpoints = rows.exclude(checkpoint=None).values_list("checkpoint", flat=True)
        for checkpoint in checkpoints.iterator(chunk_size=100):
            try:
                pack = decode_checkpoint(bytes(checkpoint or b"")).pack
            except CheckpointError:
                return None
            if isinstance(pack, str):
                digests.add(pack)
    return digests
