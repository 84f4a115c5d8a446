"""Field-level diffs of model instances, in the format that audit entries store."""

from collections.abc import Mapping
from typing import Any

from django.db.models import Model
from django.forms import model_to_dict


def read_stored_fields(row: Model) -> dict[str, Any]:
    """Lock `row` and return its stored editable fields, or an empty dict if it is unsaved."""
    stored = type(row)._base_manager.select_for_update(no_key=True).filter(pk=row.pk).first()
    return {
        name: sorted(map(str, value)) if isinstance(value, list) else value
        for name, value in (model_to_dict(stored) if stored else {}).items()
    }


def diff_fields(before: Mapping[str, Any], after: Mapping[str, Any]) -> dict[str, Any]:
    """Return `before` and `after` reduced to the fields that differ, or `{}` if none differ."""
    changed_names = [name for name in after if name not in before or before[name] != after[name]]
    sides = {"before": before, "after": after}
    return {
        side: {name: values[name] for name in changed_names}
        for side, values in sides.items()
        if values and changed_names
    }
