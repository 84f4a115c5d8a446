"""Test cases for every edit and create form. test_coverage.py fails if a form has no case."""

from dataclasses import dataclass, field

PROJECT_PATH = "/projects/{project}/"
SITE_URL = "https://example.com/"


@dataclass(frozen=True)
class EditCase:
    """`field` is edited in one tab, and `other_changes` in a stale one."""

    page: str
    field: str
    values: tuple = ("first", "second")
    other_changes: dict = field(default_factory=dict)


@dataclass(frozen=True)
class CreateCase:
    """Submitting `values` in the form on `page` creates one `model` row."""

    page: str
    model: str
    values: dict
    action: str = ""
    """The suffix of the form's action URL, if the page has several forms."""


EDIT_CASES = {
    "account": EditCase("/accounts/", "name"),
    "organization_rename": EditCase("/organizations/{organization}/", "name"),
    "project_rename": EditCase(PROJECT_PATH, "name"),
    "spend": EditCase(
        "/spend/{organization}/", "monthly_token_quota", ("100", "200"), {"max_tokens": "500"}
    ),
    "invoices": EditCase("/invoices/{organization}/", "billing_details", ("a\r\nb", "c")),
    "fact_edit": EditCase("/facts/{fact}/edit/", "value", ("1", "2")),
    "notification_endpoint_edit": EditCase(
        "/notifications/{receiver}/edit/",
        "name",
        other_changes={"topics": ["run.timed_out"], "enabled": []},
    ),
    "webhook_edit": EditCase("/webhooks/{webhook}/", "name", other_changes={"enabled": []}),
    "endpoint_edit": EditCase(
        "/endpoints/{endpoint}/edit/", "description", other_changes={"method": "PUT"}
    ),
    "mcp_server_edit": EditCase(
        "/mcp-servers/{mcp_server}/edit/", "timeout_seconds", ("5 s", "6 s")
    ),
    "secret_edit": EditCase("/secrets/{secret}/edit/", "url", (f"{SITE_URL}a", f"{SITE_URL}b")),
    "accounts_organization_change": EditCase(
        "/admin/accounts/organization/{organization}/change/",
        "name",
        other_changes={"runtime_enabled": []},
    ),
    "accounts_project_change": EditCase("/admin/accounts/project/{project}/change/", "name"),
    "billing_plan_change": EditCase(
        "/admin/billing/plan/{plan}/change/", "max_tokens", ("100", "200"), {"name": "Renamed"}
    ),
    "billing_languagemodel_change": EditCase(
        "/admin/billing/languagemodel/{model}/change/",
        "input_rate",
        ("4.000000", "5.000000"),
        {"default": []},
    ),
    "agents_sandboxprofile_change": EditCase(
        "/admin/agents/sandboxprofile/{profile}/change/",
        "memory_mb",
        ("100", "200"),
        {"offered": []},
    ),
}

VERSIONED_FORMS = {
    "agent_edit": "version",
    "document_edit": "base",
    "project_gates": "initial-web_fetch",
    "project_assign_role": "expected_role",
    "organization_assign_role": "expected_role",
}
"""Edit forms that detect a stale page through another hidden input."""

INVITATION = {"email": "new@example.com"}
CREATE_CASES = {
    "token_new": CreateCase("/tokens/new/", "accounts.Token", {"name": "CI"}),
    "project_new": CreateCase("/projects/new/", "accounts.Project", {"name": "Blog"}),
    "project_invite": CreateCase(f"{PROJECT_PATH}invite/", "accounts.Invitation", INVITATION),
    "organization_invite": CreateCase(
        "/organizations/{organization}/invite/", "accounts.Invitation", INVITATION
    ),
    "agent_create": CreateCase(
        "/agents/new/{project}/", "agents.Agent", {"name": "Writer", "prompt": "Write."}
    ),
    "agent_run": CreateCase("/agents/{agent}/run/", "agents.Run", {"input": "1"}),
    "run_fork": CreateCase("/runs/{run}/", "agents.Run", {}, "/fork/"),
    "notification_endpoint_new": CreateCase(
        "/notifications/new/", "notifications.NotificationEndpoint", {"name": "a", "url": SITE_URL}
    ),
    "webhook_create": CreateCase(
        f"{PROJECT_PATH}webhooks/new/", "agents.Webhook", {"name": "Desk", "event_type": "a.b"}
    ),
    "webhook_secret": CreateCase("/webhooks/{webhook}/", "audit.Entry", {}, "/secret/"),
    "notification_endpoint_secret": CreateCase(
        "/notifications/{receiver}/edit/", "audit.Entry", {}, "/secret/"
    ),
    "endpoint_create": CreateCase(
        f"{PROJECT_PATH}endpoints/new/",
        "connections.HttpEndpoint",
        {"name": "desk", "url": SITE_URL},
    ),
    "mcp_server_create": CreateCase(
        f"{PROJECT_PATH}mcp-servers/new/",
        "connections.McpServer",
        {"name": "desk", "url": "{server_url}"},
    ),
    "secret_create": CreateCase(
        f"{PROJECT_PATH}secrets/new/",
        "connections.BoundSecret",
        {"name": "git", "url": SITE_URL, "password": "a-password"},
    ),
    "project_connections": CreateCase(
        f"{PROJECT_PATH}connections/", "connections.EgressHost", {"host": "example.com"}
    ),
    "document_new": CreateCase("/documents/new/", "content.Document", {"title": "Hours"}),
    "facts": CreateCase("/facts/", "content.Fact", {"key": "stock", "value": "1"}),
    "media": CreateCase("/media/", "content.MediaFile", {"file": b"contents"}),
    "accounts_organization_add": CreateCase(
        "/admin/accounts/organization/add/",
        "accounts.Organization",
        {"name": "Newsroom", "plan": "{plan}", "owner_email": "new@example.com"},
    ),
    "accounts_organization_invite_an_owner": CreateCase(
        "/admin/accounts/organization/invite_an_owner/?id={ownerless}",
        "accounts.Invitation",
        INVITATION,
    ),
    "accounts_token_add": CreateCase("/admin/accounts/token/add/", "accounts.Token", {"name": "a"}),
    "billing_plan_add": CreateCase("/admin/billing/plan/add/", "billing.Plan", {"name": "Large"}),
    "billing_languagemodel_add": CreateCase(
        "/admin/billing/languagemodel/add/",
        "billing.LanguageModel",
        {"provider": "openai", "name": "gpt-4o", "key": "a-key"},
    ),
    "agents_sandboxprofile_add": CreateCase(
        "/admin/agents/sandboxprofile/add/", "agents.SandboxProfile", {"name": "Small"}
    ),
    "agents_killswitch_add": CreateCase(
        "/admin/agents/killswitch/add/", "agents.KillSwitch", {"reason": "A leak."}
    ),
}

COMMAND_FORMS = {
    *("agent_kill_switch", "organization_kill_switch", "kill_switch_lift", "spend_pause"),
    *("interrupt_answer", "interrupts_answer", "join"),
}
"""Forms that display no stored value and create nothing when submitted again."""
