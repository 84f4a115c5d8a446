"""The sample project of a new installation. Its agent requires no model."""

from accounts.actions.projects import create_project
from accounts.models import Organization, Project, User
from agents.definitions.agents import create_agent
from agents.definitions.examples import load_examples
from audit.actors import SYSTEM
from content.actions.documents import create_document, publish_document

TUTORIAL_TEMPLATE = """\
This project has one agent, **Copy editor**. It checks each published document in its own \
sandbox, and needs no model key.

1. Open [Spring opening hours](/documents/{document_id}/), which has two errors, and click \
**Publish**.
2. [Decisions](/decisions/) shows that the agent fired, and why.
3. The agent finds the errors and asks to unpublish the document. Respond in \
[Attention](/attention/).
4. Open the run in [Runs](/runs/), to see each step in its journal, its files and its credits.
5. Click **Replay** to run the program against its journal, with no side effects or charges.
6. Fix the errors and publish again. This time the agent finds none.

Then [create your own agent](/agents/new/), from a prompt, from Python or from a template.
"""
SAMPLE_DOCUMENT_BODY = """\
From the first of April, the the workshop is open on Saturdays too.

| Day | Hours |
|---|---|
| Monday to Friday | 9:00 to 18:00 |
| Saturday | TODO |

Repairs that come in before noon are ready on the same day.
"""


def create_sample_project(organization: Organization, owner: User) -> Project:
    project = create_project(organization, "Sample project", actor=SYSTEM)
    sample_document = create_document(
        project, "Spring opening hours", SAMPLE_DOCUMENT_BODY, actor=SYSTEM
    )
    tutorial = create_document(
        project,
        "Start here",
        TUTORIAL_TEMPLATE.format(document_id=sample_document.id),
        actor=SYSTEM,
    )
    # Publish before creating the agent, so that the user triggers the first run.
    publish_document(tutorial, actor=SYSTEM)
    create_agent(project, load_examples()["editor"].definition, creator=owner, actor=SYSTEM)
    return project
