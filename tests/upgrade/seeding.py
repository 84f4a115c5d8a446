"""The records of a new backup that staff create in the admin. Runs in `corral shell`."""

import json
from datetime import UTC, datetime
from decimal import Decimal

from accounts.actions.organizations import create_organization
from accounts.actions.projects import create_project, set_project_role
from accounts.models import Project, User
from agents.models import Interrupt, Run
from audit.actors import SYSTEM
from billing.accounts import change_plan
from billing.models import LanguageModel, Plan
from staff.actions.language_models import prepare_model, save_model
from tests.support.domain import make_token
from tests.upgrade.services import MODEL_KEY

DISTANT_FUTURE = datetime(2999, 1, 1, tzinfo=UTC)


def create_accounts(model_urls):
    """Create the models, a second organization and an editor. Print the new tokens as JSON."""
    for provider, url in model_urls.items():
        model = LanguageModel(
            provider=provider, name="scripted", url=url, is_default=provider == "compatible"
        )
        rates = {"input_rate": Decimal(3), "output_rate": Decimal(15)}
        # The other two models' cache rates are left empty.
        if provider == "anthropic":
            rates |= {"cached_rate": Decimal("0.3"), "cache_write_rate": Decimal("3.75")}
        prepare_model(model, rates)
        save_model(model, key=MODEL_KEY)

    editor = User.objects.create_user("editor@example.com")
    set_project_role(Project.objects.get(), editor, "editor", actor=SYSTEM)

    customer = User.objects.create_user("customer@example.com")
    organization = create_organization(
        "Customer", owner=customer, runtime_enabled=True, actor=SYSTEM
    )
    plan = Plan.objects.create(
        name="Metered",
        monthly_price=Decimal(30),
        included_tokens=1000,
        overage_rate=Decimal(2),
        max_overage_tokens=1_000_000,
        sandbox_hour_price=Decimal(6),
    )
    change_plan(organization, plan, actor=SYSTEM)
    create_project(organization, "Website", actor=SYSTEM)
    print(json.dumps({"editor": make_token(editor), "customer": make_token(customer)}))


def extend_deadlines():
    """Extend the deadlines past the API's one-year limit, so that waiting runs stay resumable."""
    Run.objects.filter(status="waiting").update(deadline=DISTANT_FUTURE)
    Interrupt.objects.filter(closed_at=None).update(deadline=DISTANT_FUTURE)
