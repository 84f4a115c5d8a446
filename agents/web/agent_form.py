"""The form that creates or edits an agent."""

from dataclasses import dataclass
from typing import Any

from django import forms
from django.contrib.postgres.forms import SimpleArrayField
from django.http import QueryDict

from accounts.models import Project
from agents.models import AgentVersion, Gate
from agents.tools.base import Tool
from agents.tools.registry import get_minimum_gates, get_tools
from agents.web.sandbox_fields import build_sandbox_fields
from billing.accounts import get_account
from billing.models import LanguageModel
from billing.models.plans import RUN_CEILINGS
from common.web.form_state import EditFormMixin
from common.web.forms import CodeArea, SecondsField

PROGRAM_FIELDS = ("prompt", "code")
CONCURRENCY_FIELDS = ("max_concurrent_runs", "max_concurrent_runs_per_subject")
STARTER_CODE = """\
def main(run):
    python = run.shell("python3 --version")
    return {"input": run.input, "python": python.stdout.strip()}
"""
GATE_CHOICES = [
    (Gate.ALLOW, "Allow"),
    (Gate.CONFIRM, "Confirm: requires an editor"),
    (Gate.APPROVE, "Approve: requires an approver"),
]
LIMIT_LABELS = {
    "max_tokens": "Tokens",
    "max_tool_calls": "Tool calls",
    "max_iterations": "Iterations (model calls)",
    "time_limit_seconds": "Execution timeout",
    "deadline_seconds": "Deadline",
    "attention_seconds": "Approval timeout",
    "escalate_seconds": "Escalate after",
    "coalesce_seconds": "Coalescing window",
    "max_concurrent_runs": "Concurrent runs",
    "max_concurrent_runs_per_subject": "Concurrent runs per subject",
    "overflow": "Overflow",
}


@dataclass(frozen=True)
class AccessRow:
    tool: Tool
    checkbox: forms.BoundField
    gate: forms.BoundField
    minimum_gate: str


class AgentForm(forms.Form):
    name = forms.CharField(max_length=200)
    program = forms.ChoiceField(
        label="Type",
        choices=[("prompt", "Model prompt"), ("code", "Python code")],
        widget=forms.RadioSelect,
    )
    prompt = forms.CharField(
        required=False,
        strip=False,
        widget=forms.Textarea({"rows": 8, "placeholder": "Describe the task and its result."}),
        help_text="The model uses shell and file tools until it returns a result.",
    )
    code = forms.CharField(
        required=False,
        strip=False,
        widget=CodeArea(rows=14),
        help_text="Define main(run). Use run.input, run.model(), run.shell(), run.tool(), "
        "run.confirm() and more. The return value is the run's result.",
    )
    schedule = forms.CharField(
        required=False,
        widget=forms.TextInput({"class": "mono", "placeholder": "0 9 * * 1-5"}),
        help_text="A five-field cron expression, or a shortcut such as @daily.",
    )
    timezone = forms.CharField(label="Time zone", help_text="For example, Europe/Paris.")
    events = SimpleArrayField(
        forms.CharField(required=False),
        required=False,
        widget=forms.TextInput({"class": "mono", "placeholder": "document.published"}),
        help_text="Comma-separated event types. Each can include a * and conditions: "
        "ticket.* priority=high|urgent",
    )

    def __init__(self, data: QueryDict | None, project: Project, version: AgentVersion) -> None:
        """Initialize the form from `version`, which may be unsaved."""
        program = {"program": "code" if version.code else "prompt"}
        super().__init__(
            data, initial=version.definition | program | {"code": version.code or STARTER_CODE}
        )
        self._tools = get_tools(project.id)
        self._minimum_gates = get_minimum_gates(project.id)
        field_classes = {name: SecondsField for name in LIMIT_LABELS if name.endswith("_seconds")}
        self.fields |= forms.fields_for_model(
            AgentVersion, list(LIMIT_LABELS), labels=LIMIT_LABELS, field_classes=field_classes
        )
        self.fields["overflow"].required = False
        for name in CONCURRENCY_FIELDS:
            self.fields[name].widget.attrs["placeholder"] = "No limit"
        self._add_plan_fields(project, version)
        self.fields |= build_sandbox_fields(project, version)
        for name, tool in self._tools.items():
            gate = version.tools.get(name, tool.proposed_gate)
            self.fields[f"use_{name}"] = forms.BooleanField(
                required=False, initial=name in version.tools
            )
            self.fields[f"gate_{name}"] = forms.ChoiceField(
                required=False,
                choices=GATE_CHOICES,
                initial=gate,
                widget=forms.Select({"aria-label": f"Gate for {name}"}),
            )

    @property
    def access_rows(self) -> list[AccessRow]:
        minimum_gates = self._minimum_gates
        return [
            AccessRow(
                tool, self[f"use_{name}"], self[f"gate_{name}"], minimum_gates.get(name, Gate.ALLOW)
            )
            for name, tool in self._tools.items()
        ]

    @property
    def tool_count(self) -> int:
        return sum(bool(row.checkbox.value()) for row in self.access_rows)

    @property
    def definition(self) -> dict[str, Any]:
        """The `AgentVersion` field values of a valid form."""
        data = self.cleaned_data
        tools = {
            name: data[f"gate_{name}"] or str(tool.proposed_gate)
            for name, tool in self._tools.items()
            if data[f"use_{name}"]
        }
        cleared_fields = {name: "" for name in PROGRAM_FIELDS if name != data["program"]}
        data["events"] = list(filter(None, data["events"]))
        field_values = {name: data[name] for name in AgentVersion().definition if name in data}
        return field_values | cleared_fields | {"tools": tools}

    def clean(self) -> None:
        program = self.cleaned_data.get("program")
        if program in self.cleaned_data and not self.cleaned_data[program].strip():
            self.add_error(program, f"Enter the agent's {program}.")

    def clean_overflow(self) -> str:
        return str(self.cleaned_data["overflow"] or self.initial["overflow"])

    def _add_plan_fields(self, project: Project, version: AgentVersion) -> None:
        account = get_account(project.organization_id)
        models = account.plan.list_allowed_models() if account else LanguageModel.objects.none()
        default_model = models.filter(is_default=True).first()
        # Keep the current model as a choice even if the plan no longer allows it, so that saving
        # does not replace it silently.
        if version.model_id:
            models |= LanguageModel.objects.filter(id=version.model_id)
        self.fields["model"] = forms.ModelChoiceField(
            models,
            required=False,
            empty_label=f"Default ({default_model or 'not set'})",
        )
        if account:
            for name in RUN_CEILINGS:
                self.fields[name].widget.attrs["placeholder"] = f"{account.get_ceiling(name):,}"


class EditAgentForm(EditFormMixin, AgentForm):
    pass
