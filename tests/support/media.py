from content.actions.media import record_media, store_media


def add_media(project, name, content, *, actor):
    return record_media(store_media(project, name, content, actor=actor), actor=actor)
