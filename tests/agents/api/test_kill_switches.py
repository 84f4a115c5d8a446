from uuid import uuid4

import pytest

from agents.models import KillSwitch
from tests.support.api import read_problem
from tests.support.domain import make_project, make_user


def test_kill_switch_can_be_set_listed_and_lifted(api, agent):
    response = api.post("kill-switches/", {"agent": agent.id, "reason": "It loops."})
    switch = response.json()
    assert (response.status_code, switch["scope"], switch["by_staff"]) == (201, "agent", False)
    assert api.list(f"kill-switches/?agent={agent.id}") == [switch]
    assert "It loops." in read_problem(api.post(f"agents/{agent.id}/runs/", {}), 409)["detail"]
    assert api.post(f"kill-switches/{switch['id']}/lift/").status_code == 204
    assert api.post(f"agents/{agent.id}/runs/", {}).status_code == 202
    read_problem(api.get(f"kill-switches/{switch['id']}/"), 404)


def test_kill_switch_access_requires_role_and_token_scope(
    api, make_api_client, agent, organization, owner, make_member
):
    non_member = make_user()
    make_project(non_member)
    for target in ({"agent": agent.id}, {"organization": organization.id}):
        body = target | {"reason": "Stop."}
        lift_path = f"kill-switches/{api.post('kill-switches/', body).json()['id']}/lift/"
        for path, data in (("kill-switches/", body), (lift_path, {})):
            read_problem(make_api_client(non_member).post(path, data), 404)
            read_problem(make_api_client(owner, ["agent.read"]).post(path, data), 403)
            assert make_api_client(make_member("viewer")).post(path, data).status_code in (403, 404)
    assert make_api_client(non_member).list("kill-switches/") == []
    assert len(make_api_client(make_member("viewer")).list("kill-switches/")) == 2


@pytest.mark.parametrize(
    ("body", "field"),
    [
        ({"reason": "Stop."}, "agent"),
        ({"reason": "Stop.", "agent": uuid4(), "organization": uuid4()}, "agent"),
        ({"reason": "Stop.", "installation": True}, "installation"),
        ({"reason": "\x00", "agent": uuid4()}, "reason"),
    ],
)
def test_invalid_request_returns_field_error(api, body, field):
    assert field in read_problem(api.post("kill-switches/", body), 400)["errors"]


def test_staff_kill_switch_requires_explicit_target_and_staff_to_lift(staff_api, api, organization):
    read_problem(staff_api.post("staff/kill-switches/", {"reason": "Upgrade"}), 400)
    for target in ({"installation": True}, {"organization": organization.id}):
        switch = staff_api.post("staff/kill-switches/", target | {"reason": "Upgrade"}).json()
        assert api.list("kill-switches/") == staff_api.list("staff/kill-switches/") == [switch]
        read_problem(api.post(f"kill-switches/{switch['id']}/lift/"), 403)
        assert staff_api.post(f"staff/kill-switches/{switch['id']}/lift/").status_code == 204
    assert not KillSwitch.objects.exists()
