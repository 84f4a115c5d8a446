"""The OpenAPI schema and the API's conformance to it.

For a longer fuzzing run, set CORRAL_TEST_EXAMPLES (for example, to 100) and CORRAL_TEST_SEED (any
integer).
"""

import json
import os
from contextlib import contextmanager
from datetime import timedelta
from functools import cache
from io import StringIO
from random import Random

import hypothesis
import pytest
import schemathesis
import time_machine
from django.core.files.uploadedfile import SimpleUploadedFile
from django.core.management import call_command
from django.core.signals import request_finished, request_started
from django.core.wsgi import get_wsgi_application
from django.db import close_old_connections
from django.utils import timezone
from hypothesis import HealthCheck, Phase, given, seed
from schemathesis import GenerationMode
from schemathesis.specs.openapi.checks import (
    content_type_conformance,
    response_schema_conformance,
    status_code_conformance,
)

from billing.invoices import close_invoices
from connections.models import McpServer
from tests.support.fuzzing import EDGE_CASE_VALUES, IdResolver, roll_back_changes

MAX_EXAMPLES = int(os.environ.get("CORRAL_TEST_EXAMPLES", 2))
SEED = int(os.environ.get("CORRAL_TEST_SEED", 1))
CHECKS = [
    schemathesis.checks.not_a_server_error,
    status_code_conformance,
    content_type_conformance,
    response_schema_conformance,
]
JSON_MEDIA_TYPE = "application/json"


@cache
def generate_schema():
    output = StringIO()
    call_command(
        "spectacular", "--validate", "--fail-on-warn", "--format=openapi-json", stdout=output
    )
    return json.loads(output.getvalue())


def list_operations():
    paths = generate_schema()["paths"]
    return [(method.upper(), path, paths[path][method]) for path in paths for method in paths[path]]


def is_create_operation(entry):
    method, _, operation = entry
    accepts_token = {"token": []} in operation.get("security", [])
    return method == "POST" and accepts_token and {"201", "202"} & set(operation["responses"])


def list_examples(operation):
    content = operation.get("requestBody", {}).get("content", {})
    return [
        example["value"]
        for example in content.get(JSON_MEDIA_TYPE, {}).get("examples", {}).values()
    ]


def test_schema_has_no_warnings_and_is_public(client):
    assert client.get("/api/schema/").json() == generate_schema()


def test_operations_have_descriptions_and_json_bodies_have_examples():
    violations = [
        (method, path)
        for method, path, operation in list_operations()
        if not operation.get("description")
        or (
            JSON_MEDIA_TYPE in operation.get("requestBody", {}).get("content", {})
            and not list_examples(operation)
        )
    ]

    assert violations == []


def test_create_operations_accept_idempotency_key():
    violations = [
        path
        for _, path, operation in filter(is_create_operation, list_operations())
        if "Idempotency-Key"
        not in [parameter["name"] for parameter in operation.get("parameters", [])]
    ]

    assert violations == []


@pytest.fixture
def seed_data(
    api,
    staff_api,
    project,
    plan,
    make_member,
    make_agent,
    run_agent,
    execute_replay,
    make_interrupt,
    connect_model,
    start_http_server,
    settings,
    subtests,
):
    """One object of each resource type, created directly or from the schema's examples."""
    connect_model()
    run = run_agent(
        "def main(run): return [run.write_file(name, 'x') for name in 'abcd'] and 1 / 0"
    )
    agent = make_agent(schedule="@daily", events=["document.published"])
    seed_data = IdResolver(
        api,
        staff_api,
        project=project.id,
        project_id=project.id,
        projects=project.id,
        organization=project.organization_id,
        organizations=project.organization_id,
        agent=make_agent().id,
        agents=agent.id,
        run=run.id,
        runs=run.id,
        replays=execute_replay(run).id,
        interrupts=make_interrupt().id,
        plan=plan.id,
        user=make_member("editor").id,
        name="world",
    )
    with time_machine.travel(timezone.now() + timedelta(days=62)):
        close_invoices()
    api.client.post(
        "/api/v1/media/", {"project": project.id, "file": SimpleUploadedFile("a.txt", b"a")}
    )
    url = start_http_server().url
    create_operations = filter(is_create_operation, list_operations())
    for _, path, operation in sorted(create_operations, key=lambda entry: entry[1].count("{")):
        with subtests.test(f"The example of {path}"):
            target = path.format(**seed_data.resolve_path_parameters(path))
            for example in list_examples(operation) or [None] * ("requestBody" not in operation):
                example = example | {"url": url} if example and "url" in example else example
                response = seed_data.get_client(path).post(
                    target, seed_data.substitute_ids(example)
                )
                assert response.status_code in (200, 201, 202, 409), (path, response.content)
    tool = {"name": "search", "description": "Finds a customer.", "parameters": {"type": "object"}}
    McpServer.objects.first().tools.create(name="crm_search", accepted=tool, offered=tool)
    # From here on, the outbound guard rejects every address that the fuzzer generates.
    settings.OUTBOUND_NETWORKS = []
    return seed_data


@contextmanager
def keep_connection_open():
    """Keep the database connection open across requests, so that each can be rolled back."""
    for signal in (request_started, request_finished):
        signal.disconnect(close_old_connections)
    try:
        yield
    finally:
        for signal in (request_started, request_finished):
            signal.connect(close_old_connections)


@pytest.mark.filterwarnings("ignore:StreamingHttpResponse must consume")
def test_fuzzing_causes_no_server_error_or_schema_violation(seed_data, subtests, settings):
    settings.API_RATE = 10**9
    settings.DEBUG_PROPAGATE_EXCEPTIONS = True
    schema = schemathesis.openapi.from_wsgi("/api/schema/", get_wsgi_application())
    for method, path, operation_spec in list_operations():
        with subtests.test(f"{method} {path}"):
            fuzz_operation(schema[path][method], operation_spec, seed_data)


def fuzz_operation(operation, operation_spec, seed_data):
    path_parameters = seed_data.resolve_path_parameters(operation.path)
    headers = {"Authorization": f"Bearer {seed_data.get_client(operation.path).token}"}

    def check_case(case):
        case.path_parameters, case.query, case.body = (
            path_parameters,
            seed_data.substitute_ids(case.query),
            seed_data.substitute_ids(case.body),
        )
        with keep_connection_open(), roll_back_changes():
            case.call_and_validate(headers=headers, checks=CHECKS)

    @seed(SEED)
    @hypothesis.settings(
        max_examples=MAX_EXAMPLES,
        phases=[Phase.generate],
        database=None,
        deadline=None,
        suppress_health_check=list(HealthCheck),
    )
    @given(
        operation.as_strategy(GenerationMode.POSITIVE)
        | operation.as_strategy(GenerationMode.NEGATIVE)
    )
    def check_generated_case(case):
        check_case(case)

    check_generated_case()
    examples = list_examples(operation_spec)
    for example in examples:
        check_case(operation.Case(body=example, media_type=JSON_MEDIA_TYPE))

    # Generated bodies rarely pass serializer validation, so also send valid bodies with one field
    # set to an edge-case value.
    fields = [
        parameter["name"]
        for parameter in operation_spec.get("parameters", [])
        if parameter["in"] == "query"
    ]
    cases = [
        {"query": {name: sanitize_query_value(value)}}
        for name in fields
        for value in EDGE_CASE_VALUES
    ]
    if examples and isinstance(examples[0], dict):
        cases += [
            {"body": examples[0] | {name: value}, "media_type": JSON_MEDIA_TYPE}
            for name in list_body_fields(operation_spec) or examples[0]
            for value in EDGE_CASE_VALUES
        ]
    for case in Random(SEED).sample(cases, min(len(cases), MAX_EXAMPLES * 2)):
        check_case(operation.Case(**case))


def sanitize_query_value(value):
    return str(value).encode(errors="replace").decode()


def list_body_fields(operation_spec):
    name = (
        operation_spec["requestBody"]["content"][JSON_MEDIA_TYPE]["schema"]
        .get("$ref", "")
        .rpartition("/")[2]
    )
    return list(generate_schema()["components"]["schemas"].get(name, {}).get("properties", {}))
