import pytest

from accounts.actions.organizations import create_organization
from agents.models import SandboxProfile
from audit.actors import SYSTEM
from tests.routes.resources import create_resources
from tests.support.domain import update_fields
from tests.support.pages import sign_in


@pytest.fixture
def admin_owner(owner):
    """The owner with `is_staff=True`, so that one session can access every form."""
    return update_fields(owner, is_staff=True, name="Owner")


@pytest.fixture
def client(admin_owner, project):
    return sign_in(admin_owner)


@pytest.fixture
def ids(project, admin_owner, make_agent, plan, connect_model, model_server):
    """The ID of one object of each kind, keyed by the placeholders in tests/routes/table.txt."""
    return create_resources(
        project, admin_owner, make_agent, model_server.get_base_url("compatible")
    ) | {
        "plan": plan.id,
        "ownerless": create_organization("Ownerless", owner=None, actor=SYSTEM).id,
        "model": connect_model().id,
        "profile": SandboxProfile.objects.create(name="Large").id,
    }
