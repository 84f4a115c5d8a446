"""Email delivery of spend notices to organization owners."""

from django.conf import settings
from django.core.mail import EmailMessage

from accounts.access import list_owners
from billing.models import MonthlyLimit, SpendNotice
from common.due_mail import send_due_mail

LIMIT_EFFECT_MESSAGES: dict[str, str] = {
    MonthlyLimit.QUOTA: "At the quota, runs halt and new triggers are skipped until next month.",
    MonthlyLimit.ALLOWANCE: "Tokens above the allowance are billed at the plan's overage rate.",
    MonthlyLimit.SANDBOX_HOURS: "At that limit, runs halt and new triggers are skipped.",
}


def send_notice_emails() -> None:
    send_due_mail(SpendNotice.objects.select_related("organization"), _build_messages)


def _build_messages(notice: SpendNotice) -> list[EmailMessage]:
    organization = notice.organization
    name = " ".join(organization.name.split())
    subject = f"[Corral] {name} has used {notice.percent}% of {notice.limit_description}"
    body = (
        f"{notice} {LIMIT_EFFECT_MESSAGES[notice.limit]}\n\n"
        f"View usage and change the ceilings:\n"
        f"{settings.PUBLIC_URL}/spend/{organization.id}/\n"
    )
    return [EmailMessage(subject, body, to=[owner.email]) for owner in list_owners(organization)]
