from agents.controls.kill_switches import set_kill_switch
from agents.models import KillSwitch
from tests.support.pages import count_queries, read_text
from tests.support.staff import get_latest_entry


def test_editor_sets_and_lifts_agent_kill_switch(
    agent, editor_client, viewer_client, outsider_client
):
    url = f"/agents/{agent.id}/kill-switch/"
    assert "The kill switch is off" in read_text(viewer_client.get(url))
    assert viewer_client.post(url, {"reason": "No"}).status_code == 403
    assert outsider_client.post(url, {"reason": "No"}).status_code == 404
    assert "This field is required" in read_text(editor_client.post(url))
    editor_client.post(url, {"reason": "It loops."})
    assert "kill switch is on: It loops." in read_text(viewer_client.get(f"/agents/{agent.id}/"))
    assert "An editor can lift it" in read_text(viewer_client.get("/kill-switches/"))
    assert "It loops." not in read_text(outsider_client.get("/kill-switches/"))

    lift_url = f"/kill-switches/{KillSwitch.objects.get().id}/lift/"
    assert (
        viewer_client.post(lift_url).status_code,
        outsider_client.post(lift_url).status_code,
    ) == (403, 404)
    editor_client.post(lift_url, {"reason": "Fixed."})
    assert not KillSwitch.objects.exists()
    entry = get_latest_entry("kill_switch.lifted")
    assert (entry.actor_id, entry.reason) == (editor_client.user.id, "Fixed.")


def test_organization_kill_switch_shows_banner_to_members(
    organization, owner_client, editor_client, outsider_client
):
    url = f"/kill-switches/new/{organization.id}/"
    assert editor_client.post(url, {"reason": "No"}).status_code in (403, 404)
    owner_client.post(url, {"reason": "A key leaked."})
    banner = f"The kill switch is on for {organization.name}. A key leaked."
    for page in ("/", "/runs/", "/projects/"):
        assert banner in read_text(editor_client.get(page))
    assert "A key leaked." not in read_text(outsider_client.get("/"))

    lift_url = f"/kill-switches/{KillSwitch.objects.get().id}/lift/"
    assert editor_client.post(lift_url).status_code in (403, 404)
    assert banner not in read_text(owner_client.post(lift_url, follow=True))


def test_owner_cannot_lift_staff_kill_switch(organization, owner_client, staff_member):
    for target in (organization, None):
        switch = set_kill_switch(target, reason="Upgrade", actor=staff_member)
        assert owner_client.post(f"/kill-switches/{switch.id}/lift/").status_code == 403
    page_text = read_text(owner_client.get("/kill-switches/"))
    assert "The kill switch is on for all organizations. Upgrade" in page_text
    assert page_text.count("Only staff can lift it.") == 2


def test_kill_switch_list_uses_constant_query_count(make_agent, owner_client, actor):
    counts = set()
    for _ in range(3):
        set_kill_switch(make_agent(), reason="Stop.", actor=actor)
        counts.add(count_queries(owner_client, "/kill-switches/"))
    assert len(counts) == 1
