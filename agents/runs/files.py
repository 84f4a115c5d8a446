"""A run's files, read from its journal."""

from agents.models import Run
from agents.runs.removals import build_removed_error
from common.storage.blobs import BlobStore
from sandbox import Workspace


def open_workspace(run: Run, position: int | None = None) -> Workspace:
    """Return the workspace after the step at `position`, or the latest if it is None."""
    if run.files_removed_at:
        raise build_removed_error(run)
    workspace = Workspace(BlobStore(run.organization_id, run.id))
    steps = run.steps.exclude(checkpoint=None)
    if position is not None:
        steps = steps.filter(position__lte=position)
    for checkpoint in steps.values_list("checkpoint", flat=True).iterator(chunk_size=100):
        workspace.apply_checkpoint(bytes(checkpoint or b""))
    if position is None and run.checkpoint:
        workspace.apply_checkpoint(bytes(run.checkpoint))
    return workspace
