from django.urls import include, path

from accounts.models import Organization, Project
from accounts.web import (
    account,
    audit,
    invitations,
    members,
    organizations,
    projects,
    signin,
    tokens,
)

urlpatterns = [
    path("signin/<str:secret>/", signin.sign_in_with_link, name="signin_link"),
    path("admin/login/", signin.sign_in_to_admin),
    path("accounts/", account.show_account, name="account"),
    path("accounts/", include("accounts.web.signin_urls")),
    path("tokens/", tokens.list_tokens, name="tokens"),
    path("tokens/new/", tokens.add_token, name="token_new"),
    path("tokens/<uuid:id>/revoke/", tokens.revoke_own_token, name="token_revoke"),
    path("projects/", projects.list_projects, name="projects"),
    path("projects/new/", projects.add_project, name="project_new"),
    path("projects/<uuid:id>/", projects.show_project, name="project"),
    path("organizations/", organizations.list_organizations, name="organizations"),
    path("organizations/<uuid:id>/", organizations.show_organization, name="organization"),
    path("audit/", audit.redirect_to_trail, name="audit"),
    path("audit/<uuid:id>/", audit.show_trail, name="audit_trail"),
    path("audit/<uuid:id>/csv/", audit.download_trail, {"kind": "csv"}, name="audit_csv"),
    path("audit/<uuid:id>/jsonl/", audit.download_trail, {"kind": "jsonl"}, name="audit_jsonl"),
    path("invitations/<uuid:id>/revoke/", invitations.revoke_invitation, name="invitation_revoke"),
    path("join/<str:secret>/", invitations.accept_invitation, name="join"),
]
for name, model in (("organization", Organization), ("project", Project)):
    urlpatterns += [
        path(f"{name}s/<uuid:id>/{suffix}/", view, {"model": model}, name=f"{name}_{action}")
        for suffix, action, view in (
            ("rename", "rename", members.rename_scope),
            ("invite", "invite", invitations.invite_member),
            ("members", "assign_role", members.assign_role),
            ("members/<uuid:user>/remove", "remove", members.delete_membership),
        )
    ]
