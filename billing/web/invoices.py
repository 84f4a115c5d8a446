from uuid import UUID

from django import forms
from django.contrib import messages
from django.http import HttpRequest, HttpResponse, StreamingHttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.utils import timezone
from django.views.decorators.http import require_http_methods, require_safe

from accounts.models import Organization
from accounts.web.callers import get_caller
from billing.accounts import get_account, set_billing_details
from billing.charges import truncate_to_month
from billing.exports import export_invoices
from billing.invoices import get_invoice_or_preview
from billing.models import Invoice
from billing.web.organizations import load_billing_organization, render_billing_page
from common.web.downloads import stream_download
from common.web.error_handling import capture_form_errors
from common.web.form_state import EditFormMixin
from common.web.forms import get_post_data
from common.web.paging import paginate


class BillingDetailsForm(EditFormMixin, forms.Form):
    billing_details = forms.CharField(
        label="Address and tax ID",
        required=False,
        widget=forms.Textarea({"rows": 4}),
        help_text="Printed under the organization's name on future invoices.",
    )


@require_http_methods(["GET", "HEAD", "POST"])
def list_invoices(request: HttpRequest, id: UUID) -> HttpResponse:
    organization, account = load_billing_organization(request, id), get_account(id)
    form = BillingDetailsForm(
        get_post_data(request), initial={"billing_details": account and account.billing_details}
    )
    if form.is_valid():
        with capture_form_errors(form):
            if (details := form.changed_values.get("billing_details")) is not None:
                set_billing_details(organization, details, actor=get_caller(request).actor)
            messages.success(request, "Billing details saved.")
            return redirect("invoices", id)
    context = {
        "account": account,
        "preview": _get_current_preview(organization),
        "page": paginate(request, Invoice.objects.filter(organization=id), "-month"),
        "form": form,
    }
    return render_billing_page(request, organization, "invoices", context)


@require_safe
def show_invoice(request: HttpRequest, id: UUID, invoice_id: UUID) -> HttpResponse:
    invoice = get_object_or_404(
        Invoice, organization=load_billing_organization(request, id), id=invoice_id
    )
    return render(request, "billing/invoice.html", {"invoice": invoice})


@require_safe
def preview_invoice(request: HttpRequest, id: UUID) -> HttpResponse:
    invoice = _get_current_preview(load_billing_organization(request, id))
    return render(request, "billing/invoice.html", {"invoice": invoice})


@require_safe
def download_invoices(request: HttpRequest, id: UUID) -> StreamingHttpResponse:
    invoices = Invoice.objects.filter(organization=load_billing_organization(request, id))
    return stream_download("invoices.csv", export_invoices(invoices))


def _get_current_preview(organization: Organization) -> Invoice:
    return get_invoice_or_preview(organization, truncate_to_month(timezone.now()))
