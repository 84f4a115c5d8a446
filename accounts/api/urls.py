from django.urls import path

from accounts.api import invitations, members, scopes, tokens
from accounts.api.audit import AuditViewSet
from common.api.routing import Router

router = Router()
router.register("organizations", scopes.OrganizationViewSet, "organization")
router.register(
    "organizations/<uuid:id>/members", members.OrganizationMemberViewSet, "organization-member"
)
router.register("projects", scopes.ProjectViewSet, "project")
router.register("projects/<uuid:id>/members", members.ProjectMemberViewSet, "project-member")
router.register("invitations", invitations.InvitationViewSet, "invitation")
router.register("tokens", tokens.TokenViewSet, "token")
router.register("audit", AuditViewSet, "audit")

urlpatterns = [*router.urls, path("me/", tokens.CallerView.as_view(), name="me")]
