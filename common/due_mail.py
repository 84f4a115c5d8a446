"""Delivery of queued email. A row's `email_due_at` is its due time, and is NULL once it is sent.

Each message has one recipient, and succeeds, fails or is retried independently of the others.
"""

import logging
import smtplib
from collections.abc import Callable
from contextlib import suppress
from datetime import timedelta
from typing import Any

from django.core.mail import EmailMessage, get_connection
from django.db.models import QuerySet
from django.utils import timezone

from common.db.pooling import release_connection
from common.models import MailDelivery
from common.secrets import hash_token

log = logging.getLogger(__name__)

RETRY_AFTER = timedelta(minutes=2)
RETRY_PERIOD = timedelta(days=5)
"""How long a recipient is retried after the server's first temporary rejection."""
RECORD_LIFETIME = timedelta(days=90)
BATCH_SIZE = 200
AUTHENTICATION_REQUIRED = 530


def send_due_mail(
    rows: QuerySet[Any],
    compose: Callable[[Any], list[EmailMessage]],
    get_variant: Callable[[Any], str] = lambda row: "",
) -> None:
    """Send the messages that `compose` returns for each of `rows` whose `email_due_at` has passed.

    `get_variant` distinguishes the mailings of a row that has several.
    """
    for row in rows.filter(email_due_at__lte=timezone.now()).order_by("email_due_at")[:BATCH_SIZE]:
        row_query, retry_at = rows.filter(pk=row.pk), timezone.now() + RETRY_AFTER
        if not row_query.filter(email_due_at=row.email_due_at).update(email_due_at=retry_at):
            continue
        mailing = f"{row._meta.label_lower}:{row.pk}:{get_variant(row)}"
        try:
            results = [_deliver_message_once(mailing, message) for message in compose(row)]
        except OSError as error:
            log_mail_failure(error)
            return
        if all(results):
            row_query.filter(email_due_at=retry_at).update(email_due_at=None)


def delete_old_mail_deliveries() -> None:
    MailDelivery.objects.filter(created_at__lt=timezone.now() - RECORD_LIFETIME).delete()


def log_mail_failure(error: Exception) -> None:
    log.warning("Email could not be sent (%s). Check CORRAL_EMAIL_URL.", type(error).__name__)


def _deliver_message_once(mailing: str, message: EmailMessage) -> bool:
    """Return False if `message` needs a retry. Raise OSError if connecting or logging in fails."""
    digest = hash_token(f"{mailing}:{message.to}")
    delivery = MailDelivery.objects.filter(digest=digest).first() or MailDelivery(digest=digest)
    if delivery.is_final:
        return True
    release_connection()
    backend = get_connection()
    try:
        backend.open()
        try:
            backend.send_messages([message])
            delivery.is_final = True
        except (OSError, ValueError) as error:
            is_expired = timezone.now() - delivery.created_at > RETRY_PERIOD
            delivery.is_final = is_expired or _is_permanent_failure(error)
            log.warning(
                "Email to one recipient of %s failed (%s, SMTP status %s), and is %s.",
                mailing,
                type(error).__name__,
                _get_status_code(error),
                "not retried" if delivery.is_final else "retried",
            )
        delivery.save()
    finally:
        with suppress(OSError):  # A failed QUIT does not undo a delivery.
            backend.close()
    return delivery.is_final


def _is_permanent_failure(error: Exception) -> bool:
    """Return True if a retry cannot fix `error`.

    ValueError means an unencodable address. A refused sender is a configuration error, and is
    retried.
    """
    if isinstance(error, smtplib.SMTPSenderRefused):
        return False
    status_code = _get_status_code(error) or 0
    is_rejected = status_code >= 500 and status_code != AUTHENTICATION_REQUIRED
    return is_rejected or not isinstance(error, OSError)


def _get_status_code(error: Exception) -> int | None:
    if isinstance(error, smtplib.SMTPRecipientsRefused):
        return min(status_code for status_code, _ in error.recipients.values())
    return error.smtp_code if isinstance(error, smtplib.SMTPResponseException) else None
