"""Invariants of all admin pages."""

import re
from uuid import uuid4

import pytest
from django.contrib import admin
from django.db import connection

from accounts.actions.projects import set_project_role
from agents.models import Decision, Run
from audit.actors import SYSTEM
from audit.models import Entry
from billing.models import Invoice, UsageRecord
from staff.admin.base import build_url
from staff.admin.urls import ADMINS
from tests.support.pages import count_queries, read_text
from tests.support.sql import capture_statements
from tests.support.staff import PRIVATE_TEXT

EDITABLE_MODELS = {"organization", "project", "plan", "languagemodel", "sandboxprofile"}


def list_page_urls(model):
    model_admin = admin.site.get_model_admin(model)
    rows = list(model._base_manager.all())
    assert rows, f"The fixture has no {model.__name__}"
    yield build_url(model)
    yield build_url(model, q=str(rows[0].pk))
    yield build_url(model, q="digest")
    if model_admin.can_add:
        yield build_url(model, "add")
    for row in rows:
        yield build_url(model, "change", row.pk)
    for operation in model_admin.operations:
        yield build_url(model, operation.name, id=rows[0].pk)


def test_every_page_renders_without_private_data(staff_client, failed_run):
    assert not admin.site.check(None)
    assert set(admin.site._registry) == set(ADMINS)
    links = {"/admin/"}
    for url in (url for model in ADMINS for url in list_page_urls(model)):
        response = staff_client.get(url, follow=True)
        assert response.status_code == 200, url
        for secret in (PRIVATE_TEXT, "provider-key", failed_run.agent.created_by.password):
            assert secret not in response.text, url
        assert not re.search(r"<style|<script>| style=", response.text), url
        links |= set(re.findall(r'href="(/admin/[^"&]*\?(?!_)[^"&]*)"', response.text))
    for url in links:
        assert staff_client.get(url).status_code == 200, url


def test_admin_requires_staff(client, owner_client, failed_run):
    for url in ["/admin/", *(list(list_page_urls(model))[-1] for model in ADMINS)]:
        assert owner_client.get(url).status_code == owner_client.post(url).status_code == 403, url
        assert client.get(url, follow=True).request["PATH_INFO"] == "/accounts/login/", url


def test_history_is_read_only_and_default_delete_is_disabled(staff_client, failed_run):
    for model in ADMINS:
        row, initial_count = model._base_manager.first(), model._base_manager.count()
        url = build_url(model, "change", row.pk)
        if model._meta.model_name not in EDITABLE_MODELS:
            assert staff_client.post(url).status_code == 403, url
        staff_client.post(url.replace("/change/", "/delete/"), {"post": "yes"})
        selection = {"action": "delete_selected", "_selected_action": row.pk, "post": "yes"}
        staff_client.post(build_url(model), selection)
        assert model._base_manager.count() == initial_count, url


@pytest.mark.parametrize(
    "url",
    [
        "/admin/agents/run/?input__contains=only",
        "/admin/agents/run/?reason__startswith=The",
        "/admin/agents/agent/?version__prompt__contains=only",
        "/admin/audit/entry/?reason__contains=only",
        "/admin/agents/run/?status__exact=%00",
        "/admin/agents/run/?cursor=nonsense",
    ],
)
def test_unsupported_filter_is_rejected(staff_client, url):
    assert staff_client.get(url).status_code == 400


@pytest.mark.parametrize(
    "query", ["q=%00", "q=" + "9" * 40, "organization=x", "organization_id=x", "o=9.x&p=x&_facets"]
)
def test_malformed_query_string_causes_no_server_error(staff_client, query):
    for model in (Run, Entry, Invoice):
        assert staff_client.get(f"{build_url(model)}?{query}", follow=True).status_code in (
            200,
            400,
        )


def test_run_content_link_requires_project_membership(staff_client, failed_run):
    url = build_url(Run, "change", failed_run.id)
    assert "Open in Corral" not in read_text(staff_client.get(url))
    assert staff_client.get(f"/runs/{failed_run.id}/").status_code == 404
    set_project_role(failed_run.project, staff_client.user, "viewer", actor=SYSTEM)
    assert "Open in Corral" in read_text(staff_client.get(url))
    assert PRIVATE_TEXT in read_text(staff_client.get(f"/runs/{failed_run.id}/"))


def test_id_search_matches_primary_key_or_referencing_rows(staff_client, failed_run):
    def search_rows(model, term):
        return staff_client.get(build_url(model, q=term)).context["cl"].result_list

    for id in (failed_run.id, failed_run.agent_id, failed_run.organization_id):
        assert search_rows(Run, id) == [failed_run]
        assert [usage_record.run_id for usage_record in search_rows(UsageRecord, id)] == [
            failed_run.id
        ]
    assert [entry.action for entry in search_rows(Entry, failed_run.id)] == ["run.billed"]
    assert [invoice.number for invoice in search_rows(Invoice, "inv-000001")] == [1]
    assert search_rows(Run, uuid4()) == search_rows(Run, PRIVATE_TEXT) == []


def copy_row(row, count, **changes):
    """Insert `count` copies of `row`, each one second older than the previous.

    `changes` maps column names to SQL expressions, which may use the copy number `n`.
    """
    changes |= {"id": "gen_random_uuid()", "created_at": "created_at - n * interval '1 second'"}
    columns, table = [field.column for field in row._meta.concrete_fields], row._meta.db_table
    with connection.cursor() as cursor:
        cursor.execute(
            f"""INSERT INTO {table} ({", ".join(columns)})
            SELECT {", ".join(changes.get(column, column) for column in columns)}
            FROM {table}, generate_series(1, %s) n WHERE id = %s""",
            [count, row.id],
        )
        cursor.execute(f"ANALYZE {table}")


def count_rows_read(sql):
    def get_max_row_count(node):
        rows = node["Actual Rows"] + node.get("Rows Removed by Filter", 0)
        return max([rows * node["Actual Loops"], *map(get_max_row_count, node.get("Plans", []))])

    with connection.cursor() as cursor:
        cursor.execute(f"EXPLAIN (ANALYZE, FORMAT JSON) {sql}")
        return get_max_row_count(cursor.fetchone()[0][0]["Plan"])


def test_large_table_lists_read_bounded_row_count(staff_client, owner_client, failed_run):
    run, organization = failed_run, failed_run.organization_id
    baseline_query_count = count_queries(staff_client, build_url(Run))
    copy_row(run, 5000, status="'succeeded'")
    copy_row(UsageRecord.objects.get(), 5000, run_id="gen_random_uuid()")
    copy_row(Entry.objects.get(run_id=run.id), 5000, number="100 + n", run_id="gen_random_uuid()")
    copy_row(Invoice.objects.earliest("number"), 5000, number="100 + n", month="month - n")
    copy_row(Decision.objects.get(), 5000, run_id="NULL")
    assert count_queries(staff_client, build_url(Run)) == baseline_query_count

    second_page = build_url(Run) + staff_client.get(build_url(Run)).context["cl"].page.next_url
    requests = [
        *(
            (staff_client, build_url(model))
            for model in (Run, Decision, UsageRecord, Entry, Invoice)
        ),
        *((staff_client, build_url(model, q=run.id)) for model in (Run, UsageRecord, Entry)),
        *((staff_client, build_url(model, q=organization)) for model in (Run, UsageRecord, Entry)),
        (staff_client, second_page),
        (staff_client, build_url(Run, status__exact="failed")),
        (staff_client, build_url(Run, "change", run.id)),
        (staff_client, build_url(Entry, organization_id=organization, action="agent.created")),
        (staff_client, "/admin/agents/process/"),
        (owner_client, f"/audit/{organization}/"),
        (owner_client, f"/audit/{organization}/?action=agent.created"),
        (owner_client, f"/audit/{organization}/?actor={owner_client.user.id}"),
    ]
    for client, url in requests:
        with capture_statements() as queries:
            assert client.get(url).status_code == 200
        for sql in queries:
            assert count_rows_read(sql) < 500, (url, sql)
