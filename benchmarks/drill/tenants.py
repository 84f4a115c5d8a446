"""Four organizations, each with its own limits, model protocol and agents."""

from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path
from typing import Any
from uuid import UUID

from benchmarks.drill import program
from benchmarks.drill.scripts import TENANT_WEIGHTS
from billing.models import LanguageModel, Plan
from staff.actions.language_models import prepare_model, save_model
from tests.support.domain import make_project, make_token, make_user
from tests.support.model_server import ModelServer
from tests.support.stack import HttpApiClient

PROVIDERS = {
    "default": "compatible",
    "limited": "anthropic",
    "quota": "openai",
    "queueing": "compatible",
}
EVENT_TYPE = "drill.triggered"
TOOLS = {
    "documents_create": "allow",
    "agents_start": "allow",
    "agents_call": "allow",
    "http_open": "allow",
    "http_gated": "confirm",
}
CODE = Path(program.__file__).read_text()
AGENTS: dict[str, dict[str, Any]] = {
    "code": {"code": CODE},
    "prompt": {"prompt": "Follow the script."},
    "subscriber": {"code": CODE, "events": [EVENT_TYPE], "coalesce_seconds": 1},
    "expiring": {"code": CODE, "attention_seconds": 2},
    "child": {"code": CODE},
}
TREE_MAX_TOKENS = 900
"""Enough for one `map-children` operation, but not for two."""
EXTRA_AGENTS: dict[str, dict[str, dict[str, Any]]] = {
    "default": {"scheduled": {"code": CODE, "schedule": "* * * * *"}},
    "queueing": {
        "serial": {
            "code": CODE,
            "overflow": "queue",
            "max_concurrent_runs": 2,
            "max_concurrent_runs_per_subject": 1,
        },
        "parent": {"code": CODE, "overflow": "queue", "max_tokens": TREE_MAX_TOKENS},
    },
}
"""The agents that only one tenant has, by tenant name."""


@dataclass(frozen=True)
class Tenant:
    name: str
    organization_id: UUID
    project_id: UUID
    plan: Plan
    api: HttpApiClient
    server: ModelServer
    agents: dict[str, str]


def build_plan_limits(name: str, run_count: int) -> dict[str, int]:
    """Return the plan limits of tenant `name`, scaled so that the low ones are reached midway."""
    tenant_run_count = round(run_count * TENANT_WEIGHTS[name])
    return {
        "default": {"max_concurrent_runs": 20, "max_runs_per_hour": 10 * run_count},
        "limited": {
            "max_concurrent_runs": 3,
            "max_runs_per_hour": max(tenant_run_count // 2, 1),
            "max_tokens": 12_000,
            "max_tool_calls": 4,
            "max_iterations": 4,
        },
        "quota": {
            "max_concurrent_runs": 10,
            "max_runs_per_hour": 10 * run_count,
            "included_tokens": 4000 + 300 * tenant_run_count,
        },
        "queueing": {"max_concurrent_runs": 3, "max_runs_per_hour": 10 * run_count},
    }[name]


def create_tenant(
    name: str, run_count: int, url: str, server: ModelServer, endpoint_server_url: str
) -> Tenant:
    """Create a tenant, using actions for staff operations and the API for owner operations."""
    provider = PROVIDERS[name]
    model = LanguageModel(
        provider=provider, name=name, url=server.get_base_url(provider), max_output_tokens=200
    )
    prepare_model(model, {"input_rate": Decimal(3), "output_rate": Decimal(15)})
    save_model(model, key="drill")
    owner, plan = (
        make_user("owner"),
        Plan.objects.create(name=name, **build_plan_limits(name, run_count)),
    )
    project = make_project(owner, plan)
    api = HttpApiClient(url, make_token(owner))

    def create_resource(path: str, **fields: Any) -> str:
        response = api.post(path, {"project": str(project.id), **fields})
        assert response.status_code == 201, response.text
        return str(response.json()["id"])

    for endpoint in ("open", "gated"):
        endpoint_url, parameter_schema = f"{endpoint_server_url}/{endpoint}", {"type": "object"}
        create_resource(
            "endpoints/",
            name=endpoint,
            method="POST",
            url=endpoint_url,
            parameters=parameter_schema,
        )
    agents = {
        agent: create_resource(
            "agents/", name=agent, model=f"{provider}:{name}", tools=TOOLS, **fields
        )
        for agent, fields in (AGENTS | EXTRA_AGENTS.get(name, {})).items()
    }
    return Tenant(name, project.organization_id, project.id, plan, api, server, agents)
