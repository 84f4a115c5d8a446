"""Tests of an agent's allowed hosts and sandbox profile."""

from decimal import Decimal

import pytest
from django.core.exceptions import ValidationError

from agents.definitions.agents import edit_agent
from agents.models import SandboxProfile
from audit.models import Entry
from billing.models import Charge
from connections.actions.hosts import allow_host, remove_host
from tests.support.domain import update_fields


def test_agent_hosts_must_be_in_project_allowlist(project, actor, make_agent):
    allowed = allow_host(project, "*.example.com", actor=actor)

    agent = make_agent(hosts=["https://Git.Example.com/", "git.example.com", "*.a.example.com"])
    assert agent.version.hosts == ["git.example.com", "*.a.example.com"]
    for host in ("example.com", "git.example.com:22", "*.com"):
        with pytest.raises(ValidationError, match="does not allow"):
            make_agent(hosts=[host])

    remove_host(allowed, actor=actor)
    assert edit_agent(agent, {"name": "Renamed"}, actor=actor).version.hosts == agent.version.hosts
    entries = [entry for entry in Entry.objects.all() if entry.data.get("host") == "*.example.com"]
    assert {entry.action for entry in entries} == {"host.allowed", "host.removed"}


def test_retired_profile_is_kept_by_existing_agents_and_rejected_for_new_ones(make_agent, actor):
    profile = SandboxProfile.objects.create(name="Large")
    agent = make_agent(sandbox_profile=profile)
    update_fields(profile, offered=False)

    assert edit_agent(agent, {"name": "Renamed"}, actor=actor).version.sandbox_profile == profile
    with pytest.raises(ValidationError, match="no longer offered"):
        make_agent(sandbox_profile=profile)


def test_run_uses_profile_limits_and_rate(run_agent):
    profile = SandboxProfile.objects.create(name="Small", disk_mb=7, hour_rate=Decimal(36))
    code = "def main(run): return run.shell('df -m --output=size .').stdout.split()[-1]"

    run = run_agent(code, sandbox_profile=profile)
    update_fields(profile, hour_rate=0)

    charge = Charge.objects.get(run_id=run.id)
    assert (run.result, charge.sandbox_rate) == ("7", 36)
    assert run.credits == charge.sandbox_seconds > 0


def test_missing_image_error_names_profile(run_agent, worker):
    run = run_agent(sandbox_profile=SandboxProfile.objects.create(name="Odd", image="corral-no:1"))

    assert "Staff can check the profile Odd" in run.reason
    assert not worker.last_error
