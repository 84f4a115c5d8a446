"""Per-user rate limit on API requests."""

from uuid import UUID

from django.conf import settings
from redis import RedisError

from common.errors import LimitExceededError
from common.redis import build_redis_key, get_redis

WINDOW_SECONDS = 60


def enforce_rate_limit(user_id: UUID) -> None:
    """Count a request by `user_id`, and raise LimitExceededError above API_RATE per minute.

    The limit fails open without Redis, so that users can still view and cancel runs.
    """
    key = build_redis_key("requests", user_id)
    try:
        pipeline = get_redis().pipeline()
        pipeline.set(key, 0, ex=WINDOW_SECONDS, nx=True)
        pipeline.incr(key)
        pipeline.ttl(key)
        _, request_count, remaining_seconds = pipeline.execute()
    except RedisError:
        return
    if request_count > settings.API_RATE:
        message = f"The rate limit of {settings.API_RATE:,} requests per minute is exceeded."
        raise LimitExceededError(message, max(remaining_seconds, 1))
