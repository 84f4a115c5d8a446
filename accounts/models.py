from typing import Any, ClassVar, Self

from django.contrib.auth.base_user import AbstractBaseUser, BaseUserManager
from django.contrib.auth.models import PermissionsMixin
from django.contrib.postgres.fields import ArrayField
from django.db import models
from django.db.models import Q
from django.db.models.functions import Lower
from django.utils import timezone

from common.models import Record


class Permission(models.TextChoices):
    AGENT_READ = "agent.read", "View agents, runs and journals"
    AGENT_WRITE = "agent.write", "Edit, run and stop agents, and answer confirmations"
    ATTENTION_APPROVE = "attention.approve", "Answer approvals and set a project's gates"
    CONTENT_READ = "content.read", "View projects, documents, media and facts"
    CONTENT_WRITE = "content.write", "Edit documents, media and facts, and send events"
    BILLING_MANAGE = "billing.manage", "View spend and invoices, and set ceilings"
    AUDIT_READ = "audit.read", "View the audit trail"
    PEOPLE_MANAGE = "people.manage", "Manage projects and members"


class UserManager(BaseUserManager["User"]):
    def get_by_natural_key(self, username: str | None) -> User:
        return self.get(email__iexact=username)

    def create_user(self, email: str, password: str | None = None, **fields: Any) -> User:
        user = self.model(email=email.lower(), **fields)
        user.set_password(password)
        user.save()
        return user

    def create_superuser(self, email: str, password: str | None = None, **fields: Any) -> User:
        return self.create_user(email, password, is_staff=True, is_superuser=True, **fields)


class User(Record, AbstractBaseUser, PermissionsMixin):
    email = models.EmailField(unique=True)
    name = models.CharField(max_length=200, blank=True)
    email_confirmed = models.BooleanField(
        default=True, help_text="Whether the user has verified this email address."
    )
    is_staff = models.BooleanField(default=False)
    is_active = models.BooleanField(default=True)

    objects: ClassVar[UserManager] = UserManager()

    USERNAME_FIELD = EMAIL_FIELD = "email"

    class Meta:
        constraints = [
            models.UniqueConstraint(
                Lower("email"),
                name="user_lower_email_unique",
                violation_error_message="A user with this email address already exists.",
            )
        ]

    def __str__(self) -> str:
        return self.email


class Organization(Record):
    """A tenant, which owns projects and is billed for their usage."""

    name = models.CharField(max_length=200)
    runtime_enabled = models.BooleanField(
        default=False, help_text="If disabled, agents are hidden and no runs start."
    )

    def __str__(self) -> str:
        return self.name


class OrganizationRole(models.TextChoices):
    OWNER = "owner"
    MEMBER = "member"


class OrganizationMember(Record):
    organization = models.ForeignKey(Organization, models.CASCADE, related_name="members")
    user = models.ForeignKey(User, models.CASCADE, related_name="organization_roles")
    role = models.CharField(max_length=16, choices=OrganizationRole)

    class Meta:
        constraints = [
            models.UniqueConstraint(
                fields=["organization", "user"], name="organization_member_unique"
            )
        ]

    def __str__(self) -> str:
        return f"{self.user}, {self.role} of {self.organization}"


class Project(Record):
    organization = models.ForeignKey(Organization, models.PROTECT, related_name="projects")
    name = models.CharField(max_length=200)

    def __str__(self) -> str:
        return self.name


class ProjectRole(models.TextChoices):
    VIEWER = "viewer"
    EDITOR = "editor"
    APPROVER = "approver"


ROLES = OrganizationRole.choices + ProjectRole.choices


class ProjectMember(Record):
    project = models.ForeignKey(Project, models.CASCADE, related_name="members")
    user = models.ForeignKey(User, models.CASCADE, related_name="project_roles")
    role = models.CharField(max_length=16, choices=ProjectRole)

    class Meta:
        constraints = [
            models.UniqueConstraint(fields=["project", "user"], name="project_member_unique")
        ]

    def __str__(self) -> str:
        return f"{self.user}, {self.role} of {self.project}"


class Token(Record):
    """An API token. Only the hash of its secret is stored."""

    user = models.ForeignKey(User, models.CASCADE, related_name="tokens")
    name = models.CharField(max_length=200)
    digest = models.CharField(max_length=64, unique=True, editable=False)
    scopes = ArrayField(models.CharField(max_length=32, choices=Permission))
    parent_token = models.ForeignKey(
        "self", models.CASCADE, related_name="+", null=True, blank=True
    )
    expires_at = models.DateTimeField(null=True, blank=True)
    revoked_at = models.DateTimeField(null=True, blank=True)
    last_used_at = models.DateTimeField(null=True, blank=True)

    def __str__(self) -> str:
        return self.name

    @property
    def state(self) -> str:
        if self.revoked_at:
            return "revoked"
        return "expired" if self.expires_at and self.expires_at <= timezone.now() else "active"

    @property
    def is_valid(self) -> bool:
        return self.state == "active"


class SignInLink(Record):
    """A single-use sign-in link. Only the hash of its secret is stored."""

    user = models.ForeignKey(User, models.CASCADE, related_name="+")
    digest = models.CharField(max_length=64, unique=True, editable=False)
    expires_at = models.DateTimeField()

    def __str__(self) -> str:
        return f"Sign-in link for {self.user}"


class InvitationQuerySet(models.QuerySet["Invitation"]):
    def filter_pending(self) -> Self:
        return self.filter(accepted_at=None, revoked_at=None, expires_at__gt=timezone.now())


class Invitation(Record):
    """An invitation to a role in an organization or a project. Only link hashes are stored."""

    organization = models.ForeignKey(Organization, models.CASCADE, related_name="invitations")
    project = models.ForeignKey(
        Project, models.CASCADE, related_name="invitations", null=True, blank=True
    )
    email = models.EmailField(db_index=True)
    role = models.CharField(max_length=16, choices=ROLES)
    invited_by = models.ForeignKey(User, models.SET_NULL, related_name="+", null=True, blank=True)
    digest = models.CharField(max_length=64, unique=True, editable=False)
    mailed_digest = models.CharField(
        max_length=64, unique=True, editable=False, help_text="Hash of the emailed link's secret."
    )
    mailed_at = models.DateTimeField(null=True, blank=True)
    expires_at = models.DateTimeField()
    accepted_at = models.DateTimeField(null=True, blank=True)
    revoked_at = models.DateTimeField(null=True, blank=True)

    objects = InvitationQuerySet.as_manager()

    class Meta:
        constraints = [
            models.CheckConstraint(
                condition=Q(project=None, role__in=OrganizationRole.values)
                | Q(project__isnull=False, role__in=ProjectRole.values),
                name="invitation_role_scope_check",
            )
        ]
        indexes = [models.Index(fields=["organization", "-created_at"], name="invitation_by_time")]

    def __str__(self) -> str:
        return f"Invitation of {self.email} to {self.scope}"

    @property
    def scope(self) -> Project | Organization:
        return self.project or self.organization

    @property
    def state(self) -> str:
        if self.accepted_at:
            return "accepted"
        if self.revoked_at:
            return "revoked"
        return "expired" if self.expires_at <= timezone.now() else "pending"
