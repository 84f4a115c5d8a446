from django.urls import path

from billing.web import invoices, spend, usage
from billing.web.organizations import redirect_to_first_organization

urlpatterns = [
    *(
        path(f"{view}/", redirect_to_first_organization, {"view": view})
        for view in ("spend", "usage", "invoices")
    ),
    path("spend/<uuid:id>/", spend.show_spend, name="spend"),
    path("usage/<uuid:id>/", usage.list_usage, name="usage"),
    path("usage/<uuid:id>/export/", usage.download_usage, name="usage_export"),
    path("invoices/<uuid:id>/", invoices.list_invoices, name="invoices"),
    path("invoices/<uuid:id>/export/", invoices.download_invoices, name="invoices_export"),
    path("invoices/<uuid:id>/preview/", invoices.preview_invoice, name="invoice_preview"),
    path("invoices/<uuid:id>/<uuid:invoice_id>/", invoices.show_invoice, name="invoice"),
]
