"""The egress policy of a run's next command: its allowed hosts and their bound secrets."""

from dataclasses import dataclass

from agents.definitions.consent import list_approved_hosts
from agents.models import Agent, Run
from common.outbound import parse_url
from common.outbound.hosts import get_authority, matches_authority
from connections.actions.hosts import list_allowed_hosts
from connections.models import BoundSecret
from sandbox import PROXY_AUTHORITY

PROXY_URL = f"http://{PROXY_AUTHORITY}"
LOOPBACK_HOSTS = ("localhost", "127.0.0.1")


@dataclass(frozen=True)
class Policy:
    version_hosts: list[str]
    latest_hosts: list[str]
    project_hosts: list[str]
    secrets: dict[str, BoundSecret]

    def get_denial_reason(self, authority: str) -> str | None:
        """Return why `authority` is denied, or None if it is allowed.

        The run's version, the agent's latest version and the project must all allow it.
        """
        if not (
            matches_authority(self.version_hosts, authority)
            and matches_authority(self.latest_hosts, authority)
        ):
            host_names = ", ".join(self.hosts) or "none"
            return f"The host is not in this agent's allowed hosts: {host_names}."
        if not matches_authority(self.project_hosts, authority):
            return "The project no longer allows this host."
        return None

    @property
    def hosts(self) -> list[str]:
        return [
            host
            for host in self.version_hosts
            if matches_authority(self.latest_hosts, host)
            and matches_authority(self.project_hosts, host)
        ]

    @property
    def environment(self) -> dict[str, str]:
        # Loopback addresses bypass the proxy, unless the agent lists them as hosts.
        host_names = {host.partition(":")[0] for host in self.version_hosts}
        no_proxy_hosts = ",".join(name for name in LOOPBACK_HOSTS if name not in host_names)
        variables = {"http_proxy": PROXY_URL, "https_proxy": PROXY_URL, "no_proxy": no_proxy_hosts}
        variables |= {name.upper(): value for name, value in variables.items()}
        for index, secret in enumerate(self.secrets.values()):
            loopback_url, prefix = build_loopback_url(secret), get_url_prefix(secret)
            # Git matches by prefix, so without a slash `/acme` would also match `/acme-labs`.
            suffix = "" if prefix.endswith(".git") else "/"
            variables[secret.variable] = loopback_url
            variables[f"GIT_CONFIG_KEY_{index}"] = f"url.{loopback_url}{suffix}.insteadOf"
            variables[f"GIT_CONFIG_VALUE_{index}"] = prefix + suffix
        return variables | {"GIT_CONFIG_COUNT": str(len(self.secrets))}

    def build_tool_description(self) -> str:
        """Return the policy as text to append to the shell tool's description for the model."""
        text = f" Through a proxy, commands can reach only these hosts: {', '.join(self.hosts)}."
        for secret in self.secrets.values():
            text += (
                f" For {get_url_prefix(secret)}, use ${secret.variable} instead, which adds "
                "credentials (git does this automatically)."
            )
        return text


def load_policy(run: Run) -> Policy:
    agents = Agent.objects.values_list("version__hosts", "unapproved_hosts")
    latest_hosts, unapproved_hosts = agents.get(id=run.agent_id)
    approved_hosts = list_approved_hosts(latest_hosts, unapproved_hosts)
    policy = Policy(run.version.hosts, latest_hosts, list_allowed_hosts(run.project_id), {})
    for secret in BoundSecret.objects.filter(project=run.project_id).order_by("name"):
        authority = get_authority(parse_url(secret.url))
        if matches_authority(approved_hosts, authority) and not policy.get_denial_reason(authority):
            policy.secrets[secret.name] = secret
    return policy


def get_url_prefix(secret: BoundSecret) -> str:
    return str(parse_url(secret.url)).rstrip("/?#")


def build_loopback_url(secret: BoundSecret) -> str:
    return f"{PROXY_URL}/{secret.name}"
