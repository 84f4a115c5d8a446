"""Form mixins that carry state from a rendered page to its POST, in hidden inputs.

ui/form_state.html renders the inputs. A POST without them is processed as an ordinary form.
"""

import hashlib
import json
from collections.abc import Sequence
from typing import Any

from django import forms
from django.http import QueryDict

from common.text import truncate_text

SNAPSHOT_FIELD = "initial_snapshot"
REENTRY_FIELD = "reenter_fields"
MAX_QUOTED_LENGTH = 200


class EditFormMixin(forms.BaseForm):
    """A three-way merge, so that a stale page never reverts a change made since it was rendered.

    `initial` must hold the stored values. The page carries a digest of each. On POST, a field that
    the user did not edit takes the stored value. One that both sides changed gets an error, and
    the page that shows the error has new digests, so submitting it overwrites the stored value.
    """

    secret_destination_fields: Sequence[str] = ()
    """Fields that determine where a write-only value is sent, and must not be stale if one is."""
    conflicting_fields: Sequence[str] = ()

    @property
    def snapshot(self) -> str:
        return " ".join(f"{name}:{self._hash_stored_value(name)}" for name in self.fields)

    @property
    def changed_values(self) -> dict[str, Any]:
        """The part of `cleaned_data` that the user edited. Saving only this is safe from races."""
        return {
            name: value
            for name, value in self.cleaned_data.items()
            if not self.fields[name].disabled
            and _hash_value(self[name].data) != self._hash_stored_value(name)
        }

    def full_clean(self) -> None:
        if self.data.get(SNAPSHOT_FIELD):
            self.conflicting_fields = self._merge_stored_values()
        super().full_clean()
        for name in self.conflicting_fields:
            self.add_error(
                name,
                f"Someone changed this to {self._describe_stored_value(name)} after you opened "
                "the page, so nothing was saved. To replace it, save your value again.",
            )

    def _merge_stored_values(self) -> list[str]:
        """Replace unedited stale values in `data`. Return the names of the conflicting fields."""
        assert isinstance(self.data, QueryDict)
        entries = self.data.get(SNAPSHOT_FIELD, "").split()
        snapshot = dict(entry.partition(":")[::2] for entry in entries)
        has_secret = bool(_list_entered_secrets(self))
        merged, conflicts = self.data.copy(), []
        for name in self.fields:
            stored, submitted = self._hash_stored_value(name), _hash_value(self[name].data)
            if snapshot.get(name, stored) == stored or submitted == stored:
                continue
            if submitted != snapshot[name] or (
                has_secret and name in self.secret_destination_fields
            ):
                conflicts.append(name)
            else:
                merged.setlist(name, _encode_value(self._get_stored_value(name)))
        self.data = merged
        return conflicts

    def _get_stored_value(self, name: str) -> Any:
        return self.fields[name].prepare_value(self[name].initial)

    def _hash_stored_value(self, name: str) -> str:
        return _hash_value(self._get_stored_value(name))

    def _describe_stored_value(self, name: str) -> str:
        choices = getattr(self.fields[name], "choices", ())
        labels = {str(value): str(label) for value, label in choices}
        values = _encode_value(self._get_stored_value(name))
        text = ", ".join(labels.get(value, value) for value in values)
        return f'"{truncate_text(text, MAX_QUOTED_LENGTH)}"' if text else "an empty value"


class WriteOnlyFormMixin(forms.BaseForm):
    """Requires a write-only value again after a form error, since the page cannot redisplay it."""

    @property
    def reentry_fields(self) -> str:
        return " ".join(sorted({*_list_entered_secrets(self), *self._list_discarded_secrets()}))

    def full_clean(self) -> None:
        super().full_clean()
        for name in self._list_discarded_secrets():
            self.add_error(
                name,
                "Enter this again: it was not saved, and secrets are never redisplayed. "
                "To leave it unset, cancel and reopen the form.",
            )

    def _list_discarded_secrets(self) -> list[str]:
        names = self.data.get(REENTRY_FIELD, "").split()
        return [name for name in self.fields if name in names and not self[name].data]


def _list_entered_secrets(form: forms.BaseForm) -> list[str]:
    """Return the submitted fields whose widget, like PasswordInput, has `render_value=False`."""
    return [
        name
        for name, field in form.fields.items()
        if not getattr(field.widget, "render_value", True) and form[name].data
    ]


def _encode_value(value: Any) -> list[str]:
    """Return the strings that a browser submits for a widget that displays `value`."""
    if isinstance(value, list | tuple):
        return sorted(map(str, value))
    if isinstance(value, bool):
        return ["on"] if value else []
    return [] if value in (None, "") else [str(value)]


def _hash_value(value: Any) -> str:
    lines = [text.splitlines() for text in _encode_value(value)]
    return hashlib.sha256(json.dumps(lines).encode()).hexdigest()[:16]
