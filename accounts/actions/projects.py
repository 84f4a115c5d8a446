from typing import Any

from django.db import transaction
from django.utils import timezone

from accounts.models import Organization, Project, ProjectMember, ProjectRole, User
from audit.actors import Actor
from audit.trail import record_entry


@transaction.atomic
def create_project(organization: Organization, name: str, *, actor: Actor) -> Project:
    project = Project(organization=organization, name=name)
    project.full_clean()
    project.save()
    _record_project_entry(project, "project.created", actor)
    return project


@transaction.atomic
def rename_project(project: Project, name: str, *, actor: Actor) -> None:
    project.name = name
    project.full_clean()
    project.save(update_fields=["name"])
    _record_project_entry(project, "project.renamed", actor)


@transaction.atomic
def set_project_role(
    project: Project, user: User, role: ProjectRole, *, actor: Actor
) -> ProjectMember:
    member, _ = project.members.update_or_create(user=user, defaults={"role": role})
    _record_project_entry(project, "member.role_set", actor, user=user.email, role=role)
    return member


@transaction.atomic
def remove_project_member(project: Project, user: User, *, actor: Actor) -> None:
    project.invitations.filter_pending().filter(email=user.email).update(revoked_at=timezone.now())
    if project.members.filter(user=user).delete()[0]:
        _record_project_entry(project, "member.removed", actor, user=user.email)


def _record_project_entry(project: Project, action: str, actor: Actor, **data: Any) -> None:
    record_entry(
        project.organization_id,
        action,
        actor=actor,
        project=project.id,
        project_name=project.name,
        **data,
    )
