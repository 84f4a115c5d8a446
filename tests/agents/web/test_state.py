from tests.support.pages import read_text
from tests.support.state import read_state, seed_state


def test_state_tab_is_paginated_and_filtered_by_prefix(editor_client, agent):
    seed_state(agent, {f"order:{index:02}": index for index in range(51)} | {"other": None})
    url = f"/agents/{agent.id}/state/"

    first_page = editor_client.get(url, {"key_prefix": "order:"})
    second_page = editor_client.get(url + first_page.context["page"].next_url)

    assert "52 of 100,000 keys" in read_text(first_page)
    assert [entry.key for entry in second_page.context["page"].rows] == ["order:50"]
    assert "No matching keys" in read_text(editor_client.get(url, {"key_prefix": "Order"}))
    assert "Null characters" in read_text(editor_client.get(url, {"key_prefix": "\0"}))


def test_keys_and_values_are_rendered_as_text(editor_client, agent):
    seed_state(agent, {"<i>key</i>": "<i>value</i> \0\ud800 é"})
    url = f"/agents/{agent.id}/state/"

    for page_url in (url, f"{url}{agent.state_entries.get().id}/"):
        html = editor_client.get(page_url).text

        assert "<i>" not in html
        assert "&lt;i&gt;key&lt;/i&gt;" in html
        assert r"&lt;i&gt;value&lt;/i&gt; \u0000\ud800 é" in html


def test_entry_is_unreachable_through_another_agent(editor_client, agent, make_agent):
    seed_state(agent, {"a": 1})
    entry_url = f"/agents/{make_agent().id}/state/{agent.state_entries.get().id}/"

    assert editor_client.get(entry_url).status_code == 404
    editor_client.post(f"{entry_url}delete/")
    assert read_state(agent) == {"a": 1}


def test_resubmitted_deletion_preserves_newer_writes(editor_client, agent):
    seed_state(agent, {"a": 1, "b": 2})
    url = f"/agents/{agent.id}/state/"
    delete_url = f"{url}{agent.state_entries.get(key='a').id}/delete/"

    for action_url, remaining in ((delete_url, {"b": 2}), (f"{url}clear/", {})):
        editor_client.post(action_url, {"idempotency_key": "same"})
        assert read_state(agent) == remaining
        seed_state(agent, {"a": 3})

        assert editor_client.post(action_url, {"idempotency_key": "same"}).url == url
        assert read_state(agent) == remaining | {"a": 3}


def test_state_tab_is_hidden_from_viewers(editor_client, viewer_client, agent):
    url = f"/agents/{agent.id}/"

    assert f"{url}state/" in editor_client.get(url).text
    assert f"{url}state/" not in viewer_client.get(url).text
