import pytest
from django.db import IntegrityError, transaction

from audit.models import Entry


@pytest.mark.parametrize(
    "tamper", [lambda rows: rows.update(reason="x"), lambda rows: rows.delete()]
)
def test_database_rejects_entry_update_and_delete(organization, tamper):
    before = list(Entry.objects.values())
    with pytest.raises(IntegrityError, match="never changed or deleted"), transaction.atomic():
        tamper(Entry.objects.all())
    assert before
    assert list(Entry.objects.values()) == before
