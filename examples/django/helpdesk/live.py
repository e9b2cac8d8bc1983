"""Who may follow which channel. Each customer has one, and agents follow them all."""

import time

from django.contrib.auth.models import User
from django.http import HttpRequest, JsonResponse
from django.views.decorators.cache import never_cache
from django.views.decorators.http import require_GET

# A gateway keeps the claims this long, so a session that has ended can read for this much longer.
CLAIMS_SECONDS = 60


def channel_of(customer: User) -> str:
    return f"tickets:{customer.pk}"


def channels_for(user: User) -> list[str]:
    return ["tickets:*" if user.is_staff else channel_of(user)]


@require_GET
@never_cache
def claims(request: HttpRequest) -> JsonResponse:
    """The gateways' `auth.callback_url`. They call it with the browser's cookies."""
    # Not `login_required`: a gateway takes its redirect for an outage.
    if not request.user.is_authenticated:
        return JsonResponse({"error": "Sign in first."}, status=401)
    return JsonResponse(
        {
            "sub": str(request.user.pk),
            "exp": int(time.time()) + CLAIMS_SECONDS,
            "longhold": {"subscribe": channels_for(request.user)},
        }
    )
