"""Substitution of existing ids into Schemathesis cases, because generated ids only return 404."""

import re
from contextlib import contextmanager

from django.db import connection, transaction

EXAMPLE_ID = re.compile("[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")
EDGE_CASE_VALUES = [
    None,
    "",
    "\0",
    "\ud800",
    "é\r\n/../%00{}",
    "x" * 5000,
    -1,
    2**31,
    10**30,
    "0001-01-01T00:00:00+23:59",
    "9999-12-31T23:59:59-23:59",
    "9999-12",
    "http://[",
    [[None]],
    ["\0"],
    {"\0": {"\ud800": []}},
]


class IdResolver:
    """Resolves the ids of existing rows through the API's list endpoints."""

    def __init__(self, api, staff_api, **known_ids):
        self.api, self.staff_api = api, staff_api
        self.known_ids = known_ids
        """Ids by field name, parameter name or collection name."""

    def get_client(self, path):
        return self.staff_api if "/staff/" in path else self.api

    def resolve_path_parameters(self, path):
        parameters = {}
        for parameter in re.finditer(r"{(\w+)}", path):
            name, parent = parameter[1], path[: parameter.start()].format(**parameters)
            if not (value := self.known_ids.get(name) or self.known_ids.get(parent.split("/")[-2])):
                rows = self.get_client(path).list(parent)
                assert rows, f"{parent} is empty. Add an example to its POST, or create a row."
                value = rows[-1].get(name) or rows[-1]["id"]
            parameters[name] = str(value)
        return parameters

    def substitute_ids(self, value):
        """Return the query or body `value` with existing ids in place of known fields' UUIDs."""
        if isinstance(value, list):
            return [self.substitute_ids(item) for item in value]
        if not isinstance(value, dict):
            return value
        return {
            name: str(self.known_ids[name])
            if name in self.known_ids
            and isinstance(field_value, str)
            and EXAMPLE_ID.fullmatch(field_value)
            else field_value
            for name, field_value in value.items()
        }


@contextmanager
def roll_back_changes():
    """Roll back the block's writes to isolate requests. Deferred constraints are still checked."""
    with transaction.atomic():
        yield
        if not connection.needs_rollback:
            connection.check_constraints()
        transaction.set_rollback(True)
