from django.urls import path

from billing.api.invoices import InvoiceViewSet
from billing.api.spend import BreakdownEndpoint, SpendEndpoint
from billing.api.usage import UsageViewSet
from common.api.routing import Router

router = Router()
router.register("usage", UsageViewSet, "usage")
router.register("invoices", InvoiceViewSet, "invoice")

urlpatterns = [
    path("organizations/<uuid:id>/spend/", SpendEndpoint.as_view(), name="spend"),
    path("organizations/<uuid:id>/spend/breakdown/", BreakdownEndpoint.as_view(), name="breakdown"),
    *router.urls,
]
