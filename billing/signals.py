"""Billing signals. Each is sent once, inside the transaction that makes the change."""

from django.dispatch import Signal

threshold_reached = Signal()
"""Sent with `notice`, a SpendNotice. The monthly total is locked, so receivers only insert rows."""

invoice_issued = Signal()
"""Sent with `invoice`, the new Invoice."""
