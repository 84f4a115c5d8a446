from billing.models.invoices import Invoice, PlanPriceSnapshot
from billing.models.ledger import Charge, LostCall, TokenReservation, UsageRecord
from billing.models.plans import Account, Plan
from billing.models.rates import LanguageModel, Provider
from billing.models.totals import (
    AgentMonthlyTotal,
    DailyTotal,
    DescendantTotal,
    MonthlyLimit,
    MonthlyTotal,
    SpendNotice,
)

__all__ = [
    "Account",
    "AgentMonthlyTotal",
    "Charge",
    "DailyTotal",
    "DescendantTotal",
    "Invoice",
    "LanguageModel",
    "LostCall",
    "MonthlyLimit",
    "MonthlyTotal",
    "Plan",
    "PlanPriceSnapshot",
    "Provider",
    "SpendNotice",
    "TokenReservation",
    "UsageRecord",
]
