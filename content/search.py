"""Full-text search of documents' drafts."""

from django.contrib.postgres.search import SearchHeadline, SearchQuery, SearchRank
from django.db.models import F, Func, IntegerField, Q, QuerySet
from django.db.models.functions import Left
from django.db.models.lookups import Exact

from common.text import make_printable
from content.models import Document
from content.models.documents import SEARCH_LANGUAGE

MAX_QUERY_LENGTH = 200
MAX_EXCERPT_SOURCE_LENGTH = 20_000
"""Building an excerpt parses the body again, so only this many leading characters are used."""
HIGHLIGHT_DELIMITER = "\x1f"
"""Inserted before and after each matching word in an excerpt."""


def match_documents(documents: QuerySet[Document], query_text: str) -> QuerySet[Document]:
    """Filter `documents` by `query_text`, which supports quoted phrases, `or` and `-` negation."""
    query = _parse_query(query_text)
    # The index omits stop words, so match a query of only stop words, such as "About", against the
    # title.
    has_only_stop_words = Exact(Func(query, function="numnode", output_field=IntegerField()), 0)
    title_matches = Q(has_only_stop_words, title__icontains=make_printable(query_text).strip())
    return documents.filter(Q(search_vector=query) | title_matches)


def rank_documents(documents: QuerySet[Document], query_text: str) -> QuerySet[Document]:
    """Return `documents` matching `query_text`, by descending rank, each with an `excerpt`."""
    query = _parse_query(query_text)
    excerpt = SearchHeadline(
        Left("body", MAX_EXCERPT_SOURCE_LENGTH),
        query,
        config=SEARCH_LANGUAGE,
        start_sel=HIGHLIGHT_DELIMITER,
        stop_sel=HIGHLIGHT_DELIMITER,
    )
    matches = (
        match_documents(documents, query_text).defer("body").annotate(excerpt=Left(excerpt, 500))
    )
    return matches.order_by(SearchRank(F("search_vector"), query).desc(), "-updated_at")


def _parse_query(query_text: str) -> SearchQuery:
    return SearchQuery(make_printable(query_text), config=SEARCH_LANGUAGE, search_type="websearch")
