import pytest

from content.actions.documents import create_document, edit_document
from content.models import Document
from content.search import HIGHLIGHT_DELIMITER, rank_documents


@pytest.fixture(autouse=True)
def _create_documents(project, actor):
    create_document(project, "Repairs", "We repair bicycles on Saturdays.", actor=actor)
    create_document(project, "Bicycles", "New ones arrive in spring.", actor=actor)
    create_document(project, "About", "Ein Café für Radfahrer.", actor=actor)


def search_titles(query):
    return [document.title for document in rank_documents(Document.objects.all(), query)]


@pytest.mark.parametrize(
    ("query", "expected_titles"),
    [
        ("bicycle", ["Bicycles", "Repairs"]),
        ("REPAIRING saturday", ["Repairs"]),
        ("bicycle -repair", ["Bicycles"]),
        ('"repair bicycles"', ["Repairs"]),
        ('"bicycles repair"', []),
        ("café", ["About"]),
        ("about", ["About"]),
        ("'; & | ! ( \\ % \0 \ud800", []),
    ],
    ids=ascii,
)
def test_search_matches_stems_and_ranks_titles_first(query, expected_titles):
    assert search_titles(query) == expected_titles


def test_search_indexes_entire_long_body_after_edit(actor):
    body = "Filler words here. " * 25_000 + "zebra"
    edit_document(Document.objects.get(title="Repairs"), body=body, actor=actor)

    assert (search_titles("zebra"), search_titles("saturday")) == (["Repairs"], [])


def test_excerpt_highlights_matching_words():
    (match,) = rank_documents(Document.objects.all(), "saturday")

    assert match.excerpt.split(HIGHLIGHT_DELIMITER)[1] == "Saturdays"
