from django.urls import path

from content.web import documents, editing, facts, media

REVISION_PATH = "documents/<uuid:id>/revisions/<int:number>/"

urlpatterns = [
    path("documents/", documents.list_documents, name="documents"),
    path("documents/new/", editing.create_document_view, name="document_new"),
    path("documents/<uuid:id>/", documents.show_document, name="document"),
    path("documents/<uuid:id>/edit/", editing.edit_document_view, name="document_edit"),
    path("documents/<uuid:id>/publish/", documents.publish_document, name="document_publish"),
    path("documents/<uuid:id>/unpublish/", documents.unpublish_document, name="document_unpublish"),
    path("documents/<uuid:id>/delete/", documents.delete_document, name="document_delete"),
    path("documents/<uuid:id>/restore/", documents.restore_document, name="document_restore"),
    path("documents/<uuid:id>/erase/", documents.erase_document, name="document_erase"),
    path("documents/<uuid:id>/revisions/", documents.list_revisions, name="document_revisions"),
    path(REVISION_PATH, documents.show_revision, name="document_revision"),
    path(f"{REVISION_PATH}revert/", editing.revert_document, name="document_revert"),
    path("media/", media.list_media, name="media"),
    path("media/<uuid:id>/download/", media.download_media, name="media_download"),
    path("media/<uuid:id>/delete/", media.delete_media_view, name="media_delete"),
    path("facts/", facts.list_facts, name="facts"),
    path("facts/<uuid:id>/edit/", facts.list_facts, name="fact_edit"),
    path("facts/<uuid:id>/delete/", facts.delete_fact_view, name="fact_delete"),
]
