from urllib.parse import urlsplit

from django.urls import resolve

from staff.admin.base import build_url
from staff.admin.urls import ADMINS
from tests.forms.cases import COMMAND_FORMS, CREATE_CASES, EDIT_CASES, VERSIONED_FORMS
from tests.routes.test_routes import ROUTE_RULES
from tests.support.html_forms import parse_forms


def list_page_urls(ids):
    for route_entry in ROUTE_RULES:
        if route_entry.read not in ("-", "anyone", "staff") and not route_entry.path.startswith(
            "/api/"
        ):
            yield route_entry.path.format(**ids)
    for model, model_admin in ADMINS.items():
        if model_admin.can_add:
            yield build_url(model, "add")
        if model_admin.can_change:
            yield build_url(model, "change", model.objects.earliest("created_at").pk)


def test_every_editable_form_has_stale_or_repeated_submission_test(client, ids):
    form_names = set()
    for url in list_page_urls(ids):
        response = client.get(url)
        for form in parse_forms(response) if not response.streaming else ():
            match = resolve(urlsplit(form.action).path)
            if form.editable_names and not match.func.__module__.startswith("allauth"):
                form_names.add(match.url_name)
                if match.url_name in VERSIONED_FORMS:
                    assert VERSIONED_FORMS[match.url_name] in form.values

    assert form_names >= {*EDIT_CASES, *VERSIONED_FORMS}
    assert form_names - {*EDIT_CASES, *VERSIONED_FORMS, *CREATE_CASES, *COMMAND_FORMS} == set()
