from content.models.documents import Document, DocumentState, Revision
from content.models.events import Event, EventSource, Stream
from content.models.facts import Fact
from content.models.media import MediaFile

__all__ = [
    "Document",
    "DocumentState",
    "Event",
    "EventSource",
    "Fact",
    "MediaFile",
    "Revision",
    "Stream",
]
