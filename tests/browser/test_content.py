from base64 import b64decode

from playwright.sync_api import expect

from content.actions.documents import edit_document
from content.models import Document
from content.models.media import MAX_MEDIA_BYTES
from tests.support.browser import check_page, click_button

PIXEL_PNG = b64decode(
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg=="
)
DOCUMENT_BODY = "\n## Weekdays\n\nWe open at **nine** for repairs.\n\n- Bicycles\n- Scooters\n"


def click_link(page, name):
    page.get_by_role("link", name=name, exact=True).first.click()


def test_document_lifecycle_with_edit_conflict_and_search(page, actor):
    page.goto("/documents/")
    check_page(page, "documents-empty")
    click_link(page, "New document")
    page.get_by_label("Title").fill("Opening hours")
    page.get_by_label("Text").fill(DOCUMENT_BODY)
    click_button(page, "Preview")
    expect(page.get_by_role("heading", name="Weekdays")).to_be_visible()
    check_page(page, "document-new")
    click_button(page, "Save draft")
    click_button(page, "Publish")
    expect(page.locator("h1")).to_contain_text("Published")
    assert Document.objects.get().body == DOCUMENT_BODY

    click_link(page, "Edit")
    page.get_by_label("Text").fill(DOCUMENT_BODY.replace("nine", "ten"))
    edit_document(Document.objects.get(), body=DOCUMENT_BODY.replace("nine", "eight"), actor=actor)
    click_button(page, "Save draft")
    expect(page.get_by_role("alert")).to_contain_text("Not saved yet")
    check_page(page, "document-conflict")
    click_button(page, "Save draft")
    expect(page.locator("article")).to_contain_text("We open at ten")
    check_page(page, "document")
    click_link(page, "Published")
    expect(page.locator("article")).to_contain_text("We open at nine")
    click_link(page, "Revisions")
    check_page(page, "document-revisions")
    click_link(page, "Revision 2")
    check_page(page, "document-revision")

    page.goto("/documents/?q=repair")
    expect(page.locator("mark")).to_have_text("repairs")
    check_page(page, "documents")
    click_link(page, "Opening hours")
    click_button(page, "Delete")
    click_button(page, "Delete permanently")
    expect(page.get_by_text("No documents yet")).to_be_visible()


def test_editor_uploads_media_and_sets_fact(page, tmp_path):
    page.goto("/media/")
    check_page(page, "media-empty")
    with (tmp_path / "huge.bin").open("wb") as oversized_file:
        oversized_file.truncate(MAX_MEDIA_BYTES + 1)
    file_input = page.get_by_label("Files")
    file_input.set_input_files(oversized_file.name)
    assert (
        file_input.evaluate("input => input.validationMessage") == "The total size exceeds 50 MB."
    )
    script = b"<svg xmlns='http://www.w3.org/2000/svg' onload='console.error(1)'/>"
    files = {"logo.png": PIXEL_PNG, "drawing.svg": script}
    file_input.set_input_files(
        [{"name": name, "mimeType": "", "buffer": content} for name, content in files.items()]
    )
    click_button(page, "Upload")
    expect(page.locator("img.thumbnail")).to_have_js_property("naturalWidth", 1)
    check_page(page, "media")
    with page.expect_download() as download:
        click_link(page, "drawing.svg")
    assert download.value.path().read_bytes() == script

    click_link(page, "Facts")
    check_page(page, "facts-empty")
    page.get_by_label("Key").fill("stock")
    page.get_by_label("Value").fill('{"tea": 12}')
    click_button(page, "Save")
    click_link(page, "Edit")
    expect(page.get_by_label("Key")).to_have_value("stock")
    page.get_by_label("Value").fill('{"tea": 11}')
    click_button(page, "Save")
    expect(page.locator("section.card")).to_contain_text('"tea": 11')
    check_page(page, "facts")
