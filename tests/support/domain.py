"""Domain factories and fixtures: an organization with a plan, its users, and agents."""

from decimal import Decimal
from itertools import count
from textwrap import dedent

import pytest

from accounts.access import Caller
from accounts.actions.organizations import create_organization
from accounts.actions.projects import create_project, set_project_role
from accounts.actions.tokens import create_token
from accounts.models import Permission, User
from agents.definitions.agents import create_agent
from agents.runs import admission
from audit.actors import SYSTEM
from billing.accounts import change_plan
from billing.models import LanguageModel, Plan
from staff.actions.language_models import save_model

_sequence = count(1)


def make_user(role="user", **fields):
    return User.objects.create_user(f"{role}-{next(_sequence)}@example.com", **fields)


def make_project(owner=None, plan=None):
    """Create a project in a new organization."""
    organization = create_organization(
        f"Organization {next(_sequence)}",
        owner=owner or make_user("owner"),
        runtime_enabled=True,
        actor=SYSTEM,
    )
    change_plan(organization, plan or Plan.objects.create(name=organization.name), actor=SYSTEM)
    return create_project(organization, "Website", actor=SYSTEM)


def make_token(user, scopes=Permission.values):
    """Create a token for `user` with `scopes`, and return its secret."""
    return create_token(user, "Test", scopes, actor=SYSTEM)[1]


def update_fields(instance, **fields):
    """Set `fields` on `instance`, save only those fields, and return `instance`."""
    for name, value in fields.items():
        setattr(instance, name, value)
    instance.save(update_fields=fields)
    return instance


@pytest.fixture
def owner(db):
    return make_user("owner")


@pytest.fixture
def actor(owner):
    return Caller(owner).actor


@pytest.fixture
def plan(db):
    return Plan.objects.create(name="Team")


@pytest.fixture
def project(owner, plan):
    return make_project(owner, plan)


@pytest.fixture
def organization(project):
    return project.organization


@pytest.fixture
def account(organization):
    return organization.account


@pytest.fixture
def make_member(project):
    """Return a factory that creates a user with `role` in the project."""

    def create_member(role):
        user = make_user(role)
        set_project_role(project, user, role, actor=SYSTEM)
        return user

    return create_member


@pytest.fixture
def make_agent(project, owner, actor):
    """Return a factory that creates an agent from `code` or `prompt` and other fields."""

    def build_agent(code="", *, project=project, creator=owner, enabled=True, **definition):
        if not code and "prompt" not in definition:
            code = "def main(run):\n    return run.input\n"
        definition = {"name": f"Agent {next(_sequence)}", "code": dedent(code), **definition}
        return create_agent(project, definition, enabled=enabled, creator=creator, actor=actor)

    return build_agent


@pytest.fixture
def agent(make_agent):
    return make_agent()


@pytest.fixture
def submit_job(actor):
    """Return a function that submits a job to `agent` and returns its run, which may be skipped."""
    return lambda agent, input=None, **options: (
        admission.submit_job(agent, input, actor=actor, **options).run
    )


@pytest.fixture
def connect_model(db, model_server):
    """Return a function that saves the mock model server as the default language model.

    The rates per million tokens are 3 (input), 0.30 (cached), 3.75 (cache write) and 15 (output).
    """

    def save_default_model(provider="compatible", **fields):
        fields = {
            "name": "scripted",
            "url": model_server.get_base_url(provider),
            "is_default": True,
            "input_rate": Decimal(3),
            "cached_rate": Decimal("0.3"),
            "cache_write_rate": Decimal("3.75"),
            "output_rate": Decimal(15),
            **fields,
        }
        model = LanguageModel(provider=provider, **fields)
        save_model(model, key="provider-key-for-tests")
        return model

    return save_default_model
