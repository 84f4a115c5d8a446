from celery import shared_task

from billing.invoices import close_invoices


@shared_task(name="billing.close")
def close_ended_months() -> None:
    close_invoices()
