from typing import Any

from django import forms
from django.contrib import admin
from django.core.exceptions import ValidationError
from django.http import HttpRequest

from billing.models import LanguageModel
from billing.models.rates import CACHE_RATE_NAMES, RATE_NAMES
from common.web.form_state import WriteOnlyFormMixin
from staff.actions.language_models import (
    check_connection,
    delete_model,
    prepare_model,
    save_model,
)
from staff.admin.base import StaffAdmin
from staff.admin.operations import Operation, get_actor

IDENTITY_FIELDS = ("provider", "name", "url")


class LanguageModelForm(WriteOnlyFormMixin, forms.ModelForm[LanguageModel]):
    secret_destination_fields = ("provider", "url")

    key = forms.CharField(
        max_length=4000,
        required=False,
        widget=forms.PasswordInput({"autocomplete": "new-password", "class": "vTextField"}),
        help_text="Stored encrypted, and never shown. Leave empty to keep the stored key. "
        "If you change the provider or URL, enter it again.",
    )
    remove_key = forms.BooleanField(label="Remove the stored key", required=False)
    # Separate from the model's `is_default` field, whose uniqueness validation would reject
    # replacing the current default.
    default = forms.BooleanField(required=False, help_text="Used by agents that specify no model.")

    class Meta:
        model = LanguageModel
        fields = [*IDENTITY_FIELDS, "context_tokens", "max_output_tokens", *RATE_NAMES]

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        is_first = self.instance._state.adding and not LanguageModel.objects.exists()
        self.initial["default"] = self.instance.is_default or is_first
        for name in RATE_NAMES:
            self.fields[name].required, self.fields[name].initial = False, None

    def clean(self) -> dict[str, Any]:
        super().clean()
        data = self.cleaned_data
        if self.errors:
            return data
        unsaved_model = LanguageModel(
            **{name: data[name] for name in (*IDENTITY_FIELDS, "context_tokens")}
        )
        rates = {name: data[name] for name in RATE_NAMES if data[name] is not None}
        if not self.instance._state.adding and not {"provider", "name"} & {*self.changed_data}:
            # A cache rate that was already null continues to default to the input rate.
            rates |= {name: None for name in CACHE_RATE_NAMES if self._should_remain_null(name)}
        prepare_model(unsaved_model, rates)
        self._validate_key()
        return data | unsaved_model.stored_rates | {"context_tokens": unsaved_model.context_tokens}

    def _validate_key(self) -> None:
        data = self.cleaned_data
        if data["key"]:
            return
        if not self.instance.encrypted_key or data["remove_key"]:
            if not data["url"]:
                raise ValidationError({"key": "A key is required unless a custom URL is set."})
        elif {*self.secret_destination_fields} & {*self.changed_data}:
            message = (
                "The provider or URL changed, and the stored key is never sent to a new one. "
                f"Enter the key again, or check “{self.fields['remove_key'].label}”."
            )
            raise ValidationError({"key": message})

    def _should_remain_null(self, name: str) -> bool:
        return self.initial[name] is None and self.cleaned_data[name] is None


class LanguageModelAdmin(StaffAdmin):
    form = LanguageModelForm
    list_display = ["name", "provider", "is_default", "has_key", "input_rate", "output_rate"]
    list_filter = ["provider"]
    search_fields = ["name"]
    ordering = ["name"]
    fieldsets = [
        ("Size", {"fields": ["context_tokens", "max_output_tokens"]}),
        (
            "Rates",
            {
                "description": "An empty rate becomes the provider's list price, where that is "
                "known. Otherwise an empty cache rate follows the input rate. "
                "A change applies to later calls only.",
                "fields": RATE_NAMES,
            },
        ),
    ]
    can_add = can_change = True
    operations = [
        Operation(
            "Test connection",
            lambda model, actor: check_connection(model),
            "Sends a minimal request to the model. The provider may charge for a few tokens.",
        ),
        Operation(
            "Delete", delete_model, "Only a model that no run, agent or plan uses can be deleted."
        ),
    ]

    @admin.display(boolean=True)
    def has_key(self, model: LanguageModel) -> bool:
        return bool(model.encrypted_key)

    def get_fieldsets(self, request: HttpRequest, obj: LanguageModel | None = None) -> Any:
        key_fields = ["key", "remove_key"] if obj and obj.encrypted_key else ["key"]
        return [(None, {"fields": [*IDENTITY_FIELDS, *key_fields, "default"]}), *self.fieldsets]

    def save_row(self, request: HttpRequest, obj: LanguageModel, form: Any, change: bool) -> None:
        data = form.cleaned_data
        obj.is_default = data["default"]
        key = data["key"] or ("" if data["remove_key"] else None)
        save_model(obj, key=key, actor=get_actor(request))
