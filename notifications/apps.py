from django.apps import AppConfig


class NotificationsConfig(AppConfig):
    name = "notifications"

    def ready(self) -> None:
        from billing.signals import invoice_issued, threshold_reached
        from notifications.actions import billing

        threshold_reached.connect(billing.enqueue_threshold_notification)
        invoice_issued.connect(billing.enqueue_invoice_notification)
