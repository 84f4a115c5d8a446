"""One instance of every resource that a route can reference, with markers in names and text."""

from datetime import timedelta
from uuid import uuid4

import time_machine
from django.utils import timezone

from accounts.actions.invitations import create_invitation
from accounts.actions.members import set_role
from accounts.actions.signin import create_signin_link
from accounts.actions.tokens import create_token
from agents.controls.kill_switches import set_kill_switch
from agents.runs.admission import submit_job
from agents.runs.attempts import claim_run
from agents.runs.finalization import cancel_run
from agents.runs.forks import replay_run
from agents.triggers.webhooks import create_webhook
from audit.actors import SYSTEM
from billing.invoices import close_invoices
from billing.models import UsageRecord
from connections.models import BoundSecret, EgressHost, HttpEndpoint, McpServer
from content.actions.documents import create_document, publish_document
from content.actions.facts import set_fact
from notifications.actions.endpoints import create_endpoint, enqueue_test_delivery
from sandbox.checkpoint import Checkpoint, encode_checkpoint
from sandbox.guest.wire import Node
from tests.support.domain import make_project, make_user, update_fields
from tests.support.media import add_media
from tests.support.runs import suspend_at_interrupt
from tests.support.state import seed_state
from tests.support.triggers import send_test_events

PROJECT_MARKER, ORGANIZATION_MARKER = "insiders", "colleagues"
OWNER_ONLY_RESOURCES = ("invitation", "invoice", "organization_receiver", "token", "usage")
APPROVER_ONLY_RESOURCES = ("receiver", "delivery")
RUNTIME_RESOURCES = (
    *("agent", "approval", "confirmation", "decision", "kill_switch", "replay", "run"),
    *("schedule", "state_entry", "subscription", "waiting_run", "webhook"),
    *("endpoint", "host", "mcp_server", "mcp_tool", "secret"),
)


def create_resources(project, owner, make_agent, server_url):
    """Create the resources, and return their ids and secrets by placeholder name in table.txt."""
    organization = update_fields(project.organization, name=f"The {ORGANIZATION_MARKER}")
    update_fields(project, name=f"For {PROJECT_MARKER}")
    member = make_user(ORGANIZATION_MARKER)
    set_role(organization, member, "member", actor=SYSTEM)
    set_role(project, member, "viewer", actor=SYSTEM)
    agent = make_agent(name=PROJECT_MARKER, schedule="@daily", events=["document.published"])
    seed_state(agent, {PROJECT_MARKER: PROJECT_MARKER})
    document = create_document(project, PROJECT_MARKER, PROJECT_MARKER, actor=SYSTEM)
    receiver = _make_notification_endpoint(project)
    resources = {
        "organization": organization,
        "project": project,
        "member": member,
        "token": create_token(owner, PROJECT_MARKER, ["agent.read"], actor=SYSTEM)[0],
        "invitation": create_invitation(
            project, f"{PROJECT_MARKER}@example.com", "viewer", actor=SYSTEM
        )[0],
        "agent": agent,
        "schedule": agent.schedule,
        "subscription": agent.subscription,
        "state_entry": agent.state_entries.get(),
        **_make_runs(agent),
        "kill_switch": set_kill_switch(
            make_agent(name=f"Other {PROJECT_MARKER}"), reason=PROJECT_MARKER, actor=SYSTEM
        ),
        "event": send_test_events(project, data=PROJECT_MARKER)[0],
        "webhook": create_webhook(
            project, {"name": PROJECT_MARKER, "event_type": "a.b"}, actor=SYSTEM
        )[0],
        "document": publish_document(document, actor=SYSTEM),
        "media": add_media(
            project, f"{PROJECT_MARKER}.txt", [PROJECT_MARKER.encode()], actor=SYSTEM
        ),
        "fact": set_fact(project, PROJECT_MARKER, PROJECT_MARKER, actor=SYSTEM),
        **_make_connections(project, server_url),
        "receiver": receiver,
        "organization_receiver": _make_notification_endpoint(organization),
        "delivery": enqueue_test_delivery(receiver),
        "usage": UsageRecord.objects.get(),
    }
    with time_machine.travel(timezone.now() + timedelta(days=32)):
        resources["invoice"] = next(
            invoice for invoice in close_invoices() if invoice.organization == organization
        )
    links = {
        "signin_secret": create_signin_link(make_user()),
        "join_secret": create_invitation(make_project(), "new@example.com", "viewer", actor=SYSTEM)[
            1
        ],
    }
    secrets = {name: link.split("/")[-2] for name, link in links.items()}
    return (
        {name: str(resource.id) for name, resource in resources.items()}
        | secrets
        | {"server_url": server_url}
    )


def _make_runs(agent):
    approval, confirmation = (
        _make_interrupt(agent, "approval"),
        _make_interrupt(agent, "confirmation"),
    )
    run = cancel_run(_make_interrupt(agent, "approval").run, actor=SYSTEM)
    return {
        "approval": approval,
        "confirmation": confirmation,
        "waiting_run": approval.run,
        "run": run,
        "decision": run.decisions.get(),
        "replay": replay_run(run),
    }


def _make_interrupt(agent, kind):
    run = submit_job(agent, PROJECT_MARKER, actor=SYSTEM).run
    claim_run(uuid4(), "")
    files = encode_checkpoint(Checkpoint({"notes": Node("file", 0o644, 0)}))
    return suspend_at_interrupt(run, kind, files, question=PROJECT_MARKER)


def _make_connections(project, url):
    fields = {"project": project, "name": PROJECT_MARKER, "url": url}
    server = McpServer.objects.create(**fields)
    tool = {"name": "find", "description": "", "parameters": {"type": "object"}}
    return {
        "endpoint": HttpEndpoint.objects.create(**fields),
        "secret": BoundSecret.objects.create(**fields),
        "host": EgressHost.objects.create(project=project, host=f"{PROJECT_MARKER}.example.com"),
        "mcp_server": server,
        "mcp_tool": server.tools.create(name=f"mcp_{PROJECT_MARKER}", accepted=tool, offered=tool),
    }


def _make_notification_endpoint(scope):
    fields = {"name": PROJECT_MARKER, "url": "http://127.0.0.1/", "topics": ["run.failed"]}
    return create_endpoint(scope, **fields, actor=SYSTEM)[0]
