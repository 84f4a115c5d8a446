"""Base class and helpers for model admins. Read-only by default, with the delete view disabled."""

from collections.abc import Iterable, Sequence
from functools import partial
from typing import Any
from uuid import UUID

from django.contrib import admin, messages
from django.db.models import Model, QuerySet
from django.http import Http404, HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.urls import path, reverse
from django.utils.html import format_html_join
from django.utils.http import urlencode
from django.utils.safestring import mark_safe
from django.utils.text import capfirst

from accounts.access import get_permissions
from accounts.models import Permission, Project
from accounts.web.callers import get_caller
from common.web.form_state import EditFormMixin
from common.web.forms import get_post_data
from common.web.idempotency import run_once
from common.web.paging import PAGE_SIZE
from staff.admin.changelists import CursorChangeList, build_scope_filter, parse_id
from staff.admin.operations import Operation, render_confirmation

FILTER_LOOKUPS = ("exact", "isnull", "gte", "lt")
ID_HELP = "The ID of {}"


def build_url(model: type[Model], view: str = "changelist", *args: Any, **query: Any) -> str:
    url = reverse(f"admin:{model._meta.app_label}_{model._meta.model_name}_{view}", args=args)
    return f"{url}?{urlencode(query, doseq=True)}" if query else url


def format_lines(lines: Iterable[str]) -> str:
    return format_html_join(mark_safe("<br>"), "{}", ((line,) for line in lines)) or "None"


def build_member_links(
    request: HttpRequest, project: Project, view: str, id: UUID
) -> list[tuple[str, str]]:
    """Return a link to `view` if the user can read `project`, otherwise an empty list.

    Content appears only on the application's pages, which require a project role even for staff.
    """
    is_member = Permission.AGENT_READ in get_permissions(get_caller(request), project)
    return [("Open in Corral", reverse(view, args=[id]))] if is_member else []


class StaffAdmin(admin.ModelAdmin[Any]):
    scopes: dict[str, type[Model]] = {}
    """Indexed fields that reference another model.

    Each is a list filter, is searchable by ID, and is linked from the referenced object's page.
    """
    operations: Sequence[Operation] = ()
    introduction = ""
    can_add = can_change = False

    ordering = ["-created_at"]
    sortable_by = ()
    show_facets = admin.ShowFacets.NEVER

    def has_module_permission(self, request: HttpRequest) -> bool:
        return self.admin_site.has_permission(request)

    def has_view_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return self.has_module_permission(request)

    def has_add_permission(self, request: HttpRequest) -> bool:
        return self.can_add and self.has_module_permission(request)

    def has_change_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return self.can_change and self.has_module_permission(request)

    def has_delete_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return False

    def log_addition(self, request: HttpRequest, obj: Any, message: Any) -> Any:
        """Skip Django's admin log, because the action has already written an audit entry."""

    log_change = log_addition

    # Changelist

    def get_changelist(self, request: HttpRequest, **kwargs: Any) -> type[CursorChangeList]:
        return CursorChangeList

    def get_list_filter(self, request: HttpRequest) -> Any:
        return [*(build_scope_filter(*scope) for scope in self.scopes.items()), *self.list_filter]

    def lookup_allowed(self, lookup: str, value: str, request: Any = None) -> bool:
        # Django allows lookups on any field, so `?input__contains=` would leak values that staff
        # must not read.
        allowed_lookups = set(self.scopes)
        for spec in self.list_filter:
            if isinstance(spec, str):
                allowed_lookups |= {f"{spec}__{kind}" for kind in FILTER_LOOKUPS}
            else:
                allowed_lookups.add(getattr(spec, "parameter_name", ""))
        return lookup in allowed_lookups and value.isprintable()

    def get_search_fields(self, request: HttpRequest) -> Any:
        return self.search_fields or ["pk"]

    def get_search_results(
        self, request: HttpRequest, queryset: QuerySet[Any], search_term: str
    ) -> tuple[QuerySet[Any], bool]:
        """Match a UUID against the primary key. Text requires `search_fields`.

        Only small tables define `search_fields`.
        """
        if id := parse_id(search_term):
            has_uuid_key = self.opts.pk.get_internal_type() in ("UUIDField", "OneToOneField")
            return queryset.filter(pk=id) if has_uuid_key else queryset.none(), False
        if search_term.strip() and not self.search_fields:
            return queryset.none(), False
        return super().get_search_results(request, queryset, search_term)

    # Change form

    def list_links(self, request: HttpRequest, row: Any) -> list[tuple[str, str]]:
        site: Any = self.admin_site
        return [
            (capfirst(str(model._meta.verbose_name_plural)), build_url(model, **{field: row.pk}))
            for model in site.registered_models
            for field, target in getattr(site.get_model_admin(model), "scopes", {}).items()
            if target is self.model
        ]

    def get_object(self, request: HttpRequest, object_id: str, from_field: Any = None) -> Any:
        """On POST, lock the row until it is saved, so that the form merges with current values."""
        row = super().get_object(request, object_id, from_field)
        if row is None or request.method != "POST":
            return row
        return self.model._base_manager.select_for_update(no_key=True).filter(pk=row.pk).first()

    def get_form(
        self, request: HttpRequest, obj: Any = None, change: bool = False, **kwargs: Any
    ) -> Any:
        form = super().get_form(request, obj, change, **kwargs)
        return form if obj is None else type(form.__name__, (form, EditFormMixin), {})

    def save_model(self, request: HttpRequest, obj: Any, form: Any, change: bool) -> None:
        def save_object() -> tuple[Any, str | None]:
            return obj, self.save_row(request, obj, form, change)

        row, notice = save_object() if change else run_once(request, save_object)
        obj.pk = row.pk
        if notice:
            messages.info(request, notice)

    def save_row(self, request: HttpRequest, obj: Any, form: Any, change: bool) -> str | None:
        """Call the action that saves `obj`. Return a message for the next page, if any."""
        raise NotImplementedError

    def render_change_form(
        self, request: HttpRequest, context: dict[str, Any], *args: Any, **kwargs: Any
    ) -> HttpResponse:
        if row := kwargs.get("obj"):
            context["links"] = self.list_links(request, row)
            context["buttons"] = [
                (operation.label, build_url(self.model, operation.name, id=row.pk))
                for operation in self.operations
                if operation.is_applicable(row)
            ]
        return super().render_change_form(request, context, *args, **kwargs)

    # Operations

    def get_actions(self, request: HttpRequest, action_location: Any = None) -> dict[str, Any]:
        return {
            operation.name: (
                partial(_redirect_to_operation, operation),
                operation.name,
                operation.label,
            )
            for operation in self.operations
        }

    def get_urls(self) -> list[Any]:
        prefix = f"{self.opts.app_label}_{self.opts.model_name}"
        view = self.admin_site.admin_view(self.handle_operation)
        operation_urls = [
            path(
                f"{operation.name}/",
                view,
                {"operation": operation},
                name=f"{prefix}_{operation.name}",
            )
            for operation in self.operations
        ]
        excluded_names = (f"{prefix}_history", f"{prefix}_delete")
        return [
            *operation_urls,
            *(url for url in super().get_urls() if url.name not in excluded_names),
        ]

    def handle_operation(self, request: HttpRequest, operation: Operation) -> HttpResponse:
        ids = [parse_id(text) for text in request.GET.getlist("id")[:PAGE_SIZE]]
        if not (rows := list(self.get_queryset(request).filter(pk__in=ids))):
            raise Http404
        form = operation.form(get_post_data(request))
        if not form.is_valid():
            return render_confirmation(
                request, self.model, operation.label, operation.effect, form, rows
            )
        for row in rows:
            operation.run_action(request, row, form.cleaned_data)
        if len(rows) == 1 and self.get_queryset(request).filter(pk__in=ids).exists():
            return redirect(build_url(self.model, "change", rows[0].pk))
        return redirect(build_url(self.model))


def _redirect_to_operation(
    operation: Operation, model_admin: StaffAdmin, request: HttpRequest, rows: QuerySet[Any]
) -> HttpResponse:
    ids = list(rows.values_list("pk", flat=True)[:PAGE_SIZE])
    return redirect(build_url(model_admin.model, operation.name, id=ids))
