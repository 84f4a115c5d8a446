"""The run tree on pages and in the API."""

from decimal import Decimal

import pytest

from agents.models import Run
from agents.runs.finalization import cancel_run
from agents.runs.forks import fork_run
from agents.web import run_tree
from tests.support.children import build_chain, start_child
from tests.support.domain import update_fields
from tests.support.pages import count_queries, read_text

pytestmark = pytest.mark.usefixtures("transactional_db")


@pytest.fixture
def chain(make_agent, submit_job):
    runs = build_chain(submit_job(make_agent(name="<b>Research</b>")), 3)
    for run, tokens in zip(runs, (1000, 200, 30), strict=True):
        update_fields(run, tokens=tokens, credits=Decimal(tokens) / 100)
    return runs


def test_page_of_each_run_shows_the_whole_tree_with_its_total(chain, viewer_client):
    for run in chain:
        response = viewer_client.get(f"/runs/{run.id}/")

        assert "Total of 3 runs so far 1,230 12.3" in " ".join(read_text(response).split())
        assert all(f'href="/runs/{other.id}/"' in response.text for other in chain if other != run)
        assert "<b>Research" not in response.text
        assert ("This run and its descendants" in response.text) == (run == chain[1])


def test_run_outside_a_tree_shows_none(agent, submit_job, viewer_client):
    assert "Run tree" not in viewer_client.get(f"/runs/{submit_job(agent).id}/").text


def test_tree_is_polled_until_every_run_has_ended_and_includes_forks(chain, viewer_client, actor):
    url = f"/runs/{chain[0].id}/tree/"
    assert "hx-get" in viewer_client.get(url).text

    cancel_run(chain[0], actor=actor)
    assert "hx-get" not in viewer_client.get(url).text

    fork = fork_run(Run.objects.get(id=chain[2].id), actor=actor).run
    assert f'href="/runs/{fork.id}/"' in viewer_client.get(url).text


def test_large_tree_is_truncated_and_links_to_the_list_of_children(
    chain, viewer_client, monkeypatch
):
    monkeypatch.setattr(run_tree, "MAX_LISTED_DESCENDANTS", 3)
    url = f"/runs/{chain[0].id}/tree/"
    query_count = count_queries(viewer_client, url)
    children = [start_child(chain[2], chain[2].agent) for _ in range(3)]

    assert "(2 not shown)" in read_text(viewer_client.get(url))
    assert count_queries(viewer_client, url) == query_count
    assert f"/runs/?parent={chain[2].id}" in viewer_client.get(url).text
    feed = viewer_client.get(f"/runs/?parent={chain[2].id}").text
    assert [run for run in chain + children if f"/runs/{run.id}/" in feed] == children


def test_api_reports_the_parent_the_totals_and_the_awaited_child(chain, api):
    root, middle, leaf = (api.get(f"runs/{run.id}/").json() for run in chain)

    assert [run["parent"] for run in (root, middle, leaf)] == [None, root["id"], middle["id"]]
    assert [run["total_tokens"] for run in (root, middle, leaf)] == [1230, 230, 30]
    assert (root["credits"], root["total_credits"]) == ("10.000000", "12.300000")
    assert [wait["child"] for wait in root["waits"]] == [middle["id"]]
    assert [run["id"] for run in api.list(f"runs/?parent={root['id']}")] == [middle["id"]]
    assert api.get("runs/?parent=7").status_code == 400
