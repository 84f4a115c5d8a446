"""The agent form's fields for a sandbox's profile and hosts."""

from typing import Any

from django import forms
from django.conf import settings
from django.db.models import Q
from django.urls import reverse
from django.utils.html import format_html

from accounts.models import Project
from agents.models import AgentVersion, SandboxProfile
from connections.actions.hosts import list_allowed_hosts


class ProfileField(forms.ModelChoiceField[SandboxProfile]):
    def label_from_instance(self, profile: SandboxProfile) -> str:
        return (
            f"{profile}: {profile.cpus.normalize():f} CPU, {profile.memory_mb:,} MB, "
            f"{profile.hour_rate.normalize():f} {settings.CURRENCY} per hour"
        )


class HostsField(forms.CharField):
    def prepare_value(self, value: Any) -> Any:
        return ", ".join(value) if isinstance(value, list) else value

    def clean(self, value: Any) -> list[str]:
        return str(super().clean(value)).replace(",", " ").split()


def build_sandbox_fields(project: Project, version: AgentVersion) -> dict[str, forms.Field]:
    # Keep the current profile as a choice even if it is no longer offered, so that saving does not
    # replace it silently.
    profiles = SandboxProfile.objects.filter(Q(offered=True) | Q(id=version.sandbox_profile_id))
    help_text = format_html(
        'Comma-separated. <a href="{}">Allowed hosts</a>: {}.',
        reverse("project_connections", args=[project.id]),
        ", ".join(list_allowed_hosts(project.id)) or "none",
    )
    return {
        "sandbox_profile": ProfileField(
            profiles, label="Profile", required=False, empty_label="Default"
        ),
        "hosts": HostsField(
            required=False,
            widget=forms.TextInput({"class": "mono", "placeholder": "None"}),
            help_text=help_text,
        ),
    }
