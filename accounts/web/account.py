from allauth.mfa.utils import is_mfa_enabled
from allauth.socialaccount.models import SocialAccount
from django import forms
from django.contrib import messages
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render

from accounts.actions.users import rename_user
from accounts.web.callers import get_caller
from common.web.form_state import EditFormMixin
from common.web.forms import get_post_data


class AccountForm(EditFormMixin, forms.Form):
    name = forms.CharField(max_length=200, required=False, label="Your name")


def show_account(request: HttpRequest) -> HttpResponse:
    caller = get_caller(request)
    form = AccountForm(get_post_data(request), initial={"name": caller.user.name})
    if form.is_valid():
        if form.changed_values:
            rename_user(caller.user, form.cleaned_data["name"], actor=caller.actor)
        messages.success(request, "Saved.")
        return redirect("account")
    context = {
        "form": form,
        "has_two_factor": is_mfa_enabled(caller.user),
        "is_connected": SocialAccount.objects.filter(user=caller.user).exists(),
    }
    return render(request, "accounts/account.html", context)
