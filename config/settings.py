"""Django's settings, read from the environment. docs/settings.md lists each variable."""

import logging
import re
import ssl
from ipaddress import ip_network
from pathlib import Path
from urllib.parse import urlsplit

import django_stubs_ext
import environ
from django.core.exceptions import ImproperlyConfigured
from django.utils.csp import CSP

from common.db.connections import Connection
from common.redis import TIMEOUTS as REDIS_TIMEOUTS
from config.amounts import read_amount, read_count, read_days
from config.environment import get_data_dir, load_environment

django_stubs_ext.monkeypatch()
load_environment()
env = environ.Env()

# Installation

INSTALLATION = env.str("CORRAL_INSTALLATION")
PUBLIC_URL = env.str("CORRAL_URL", "http://127.0.0.1:8000").rstrip("/")
DATA_DIR = get_data_dir()
REDIS_URL = env.str("REDIS_URL")

SECRET_KEY = env.str("CORRAL_SECRET_KEY")
ENCRYPTION_KEY = env.str("CORRAL_ENCRYPTION_KEY")
AUDIT_KEY = env.str("CORRAL_AUDIT_KEY")

if not re.match("https?://[^/]", PUBLIC_URL):
    raise ImproperlyConfigured("CORRAL_URL must begin with https:// or http://")

# Billing

CURRENCY = env.str("CORRAL_CURRENCY", "USD").strip().upper()
CREDIT_VALUE = read_amount("CORRAL_CREDIT_VALUE", "0.01", minimum="0.000001")
SANDBOX_HOUR_RATE = read_amount("CORRAL_SANDBOX_HOUR_RATE", "0.10")
SELLER = env.str("CORRAL_SELLER", f"Corral at {urlsplit(PUBLIC_URL).hostname}", multiline=True)
TAX_NAME = env.str("CORRAL_TAX_NAME", "Tax")
TAX_PERCENT = read_amount("CORRAL_TAX_PERCENT", "0", maximum="100")

if not re.fullmatch("[A-Z]{3}", CURRENCY):
    raise ImproperlyConfigured("CORRAL_CURRENCY must be a three-letter code, such as USD")

# Workers

WORKER_THREADS = read_count("CORRAL_WORKER_THREADS", 50, minimum=1)
POOL_SIZE = read_count("CORRAL_POOL_SIZE", 4)
SILENCE_SECONDS = float(read_amount("CORRAL_SILENCE_SECONDS", "20"))
HANDOVER_SECONDS = float(read_amount("CORRAL_HANDOVER_SECONDS", "8"))
MODEL_IDLE_SECONDS = float(read_amount("CORRAL_MODEL_IDLE_SECONDS", "300"))
HEARTBEAT_FILE = env.str("CORRAL_HEARTBEAT_FILE", "")

SANDBOX_IMAGE = env.str("CORRAL_SANDBOX_IMAGE", "")
SANDBOX_RUNTIME = env.str("CORRAL_SANDBOX_RUNTIME", "")

# Outbound requests to user-supplied URLs

OUTBOUND_HOSTS = [
    entry.strip().lower() for entry in env.list("CORRAL_OUTBOUND_HOSTS", default=["*"])
]
OUTBOUND_NETWORKS = [
    ip_network(entry.strip(), strict=False)
    for entry in env.list("CORRAL_OUTBOUND_NETWORKS", default=[])
]
OUTBOUND_CA_FILE = env.str("CORRAL_OUTBOUND_CA_FILE", "")

# Storage

DATABASES = {"default": env.db("DATABASE_URL", engine="django.db.backends.postgresql")}
DATABASES["default"].setdefault("OPTIONS", {}).update(
    # Only named SQL binds parameters on the server, so only its statements are prepared.
    prepare_threshold=0,
    pool={
        "connection_class": Connection,
        "min_size": 1,
        # The heartbeat thread of each worker and of beat keeps one connection for itself.
        "max_size": read_count("CORRAL_DATABASE_CONNECTIONS", 10, minimum=2),
        "timeout": 10,
        # The pool doubles its retry delay after each failure, until this timeout resets it.
        "reconnect_timeout": 10,
    },
)
# Without the timeout, a hung process would hold its locks indefinitely. With JIT, Postgres would
# spend longer compiling a list query over a large table than executing it.
DATABASE_SESSION_DEFAULTS = {
    "idle_in_transaction_session_timeout": str(int(SILENCE_SECONDS * 1000)),
    "jit": "off",
}
DEFAULT_AUTO_FIELD = "django.db.models.BigAutoField"

CACHES = {
    "default": {
        "BACKEND": "django.core.cache.backends.redis.RedisCache",
        "LOCATION": REDIS_URL,
        "KEY_PREFIX": f"corral:{INSTALLATION}:cache",
        "OPTIONS": {"pool_class": "common.redis.ConnectionPool"},
    }
}

MEDIA_ROOT = DATA_DIR / "files"
STORAGES: dict[str, dict[str, object]] = {
    "default": {"BACKEND": "common.storage.blobs.DurableStorage"},
    "staticfiles": {"BACKEND": "django.contrib.staticfiles.storage.StaticFilesStorage"},
}
if _bucket := env.str("CORRAL_S3_BUCKET", ""):
    STORAGES["default"] = {
        "BACKEND": "common.storage.s3.BucketStorage",
        "OPTIONS": {"bucket_name": _bucket, "location": env.str("CORRAL_S3_PREFIX", "")},
    }
DATA_UPLOAD_MAX_NUMBER_FIELDS = 5000  # The agent form has two fields per project tool.
DATA_UPLOAD_MAX_MEMORY_SIZE = 8 * 1024 * 1024

# Retention

KEEP_JOURNALS_DAYS = read_days("CORRAL_KEEP_JOURNALS_DAYS")
KEEP_FILES_DAYS = read_days("CORRAL_KEEP_FILES_DAYS")
KEEP_DECISIONS_DAYS = read_days("CORRAL_KEEP_DECISIONS_DAYS")
KEEP_EVENTS_DAYS = read_days("CORRAL_KEEP_EVENTS_DAYS")

# Celery. A message only signals pending work, so it is acknowledged early and has no result.

CELERY_BROKER_URL = REDIS_URL.replace("unix://", "redis+socket://", 1)
CELERY_BROKER_TRANSPORT_OPTIONS = {
    "global_keyprefix": f"corral:{INSTALLATION}:",
    # Acknowledge in memory. Each acknowledgment that failed in Redis would permanently consume one
    # unit of the prefetch count, until the worker stopped receiving messages.
    "ack_emulation": False,
    **REDIS_TIMEOUTS,
}
if urlsplit(REDIS_URL).scheme == "rediss":
    # Unlike redis-py, Kombu verifies no certificate by default.
    CELERY_BROKER_USE_SSL = {"ssl_cert_reqs": ssl.CERT_REQUIRED, "ssl_check_hostname": True}
CELERY_BROKER_CONNECTION_MAX_RETRIES = None
CELERY_TASK_IGNORE_RESULT = True
CELERY_TASK_PUBLISH_RETRY_POLICY = {"max_retries": 1, "interval_start": 0}
CELERY_TASK_DEFAULT_QUEUE = "control"
CELERY_TASK_ROUTES = {"agents.work": {"queue": "runs"}}
CELERY_WORKER_PREFETCH_MULTIPLIER = 1
CELERY_WORKER_ENABLE_REMOTE_CONTROL = False
CELERY_WORKER_HIJACK_ROOT_LOGGER = False
CELERY_BEAT_SCHEDULER = "django_celery_beat.schedulers:DatabaseScheduler"
CELERY_BEAT_SCHEDULE = {
    task: {"task": task, "schedule": seconds, "options": {"expire_seconds": max(seconds, 5)}}
    for task, seconds in {
        "agents.tick": 1,
        "agents.deliver": 2,
        "agents.sweep": max(1, int(SILENCE_SECONDS / 4)),
        "agents.prune": 60,
        "billing.deliver": 10,
        "billing.close": 600,
    }.items()
}

# Web

DEBUG = env.bool("CORRAL_DEBUG", False)
ROOT_URLCONF = "config.urls"

_public_url_parts = urlsplit(PUBLIC_URL)
ALLOWED_HOSTS = [
    _public_url_parts.hostname,
    "127.0.0.1",
    "localhost",
    *env.list("CORRAL_HOSTS", default=[]),
]
CSRF_TRUSTED_ORIGINS = [f"{_public_url_parts.scheme}://{_public_url_parts.netloc}"]
if _public_url_parts.scheme == "https":
    SESSION_COOKIE_SECURE = CSRF_COOKIE_SECURE = SECURE_SSL_REDIRECT = True
    SECURE_PROXY_SSL_HEADER = ("HTTP_X_FORWARDED_PROTO", "https")
    SECURE_REDIRECT_EXEMPT = [r"^(healthz|readyz|metrics)$"]
    SECURE_HSTS_SECONDS = 365 * 86400
    # HSTS includeSubDomains and preload would affect hosts that Corral does not control.
    SILENCED_SYSTEM_CHECKS = ["security.W005", "security.W021"]

INSTALLED_APPS = [
    "corral",
    "config",
    "staff",
    "agents",
    "connections",
    "notifications",
    "content",
    "billing",
    "accounts",
    "audit",
    "common",
    "config.apps.AdminConfig",
    "django.contrib.auth",
    "django.contrib.contenttypes",
    "django.contrib.humanize",
    "django.contrib.messages",
    "django.contrib.postgres",
    "django.contrib.sessions",
    "django.contrib.staticfiles",
    "allauth",
    "allauth.account",
    "allauth.mfa",
    "allauth.socialaccount",
    "allauth.socialaccount.providers.openid_connect",
    "django_celery_beat",
    "django_filters",
    "django_htmx",
    "drf_spectacular",
    "drf_spectacular_sidecar",
    "rest_framework",
]

MIDDLEWARE = [
    "django.middleware.security.SecurityMiddleware",
    "whitenoise.middleware.WhiteNoiseMiddleware",
    "django.middleware.csp.ContentSecurityPolicyMiddleware",
    "common.web.middleware.PageMiddleware",
    "django.contrib.sessions.middleware.SessionMiddleware",
    "django.middleware.common.CommonMiddleware",
    "django.middleware.csrf.CsrfViewMiddleware",
    "django.contrib.auth.middleware.AuthenticationMiddleware",
    "django.contrib.messages.middleware.MessageMiddleware",
    "django.middleware.clickjacking.XFrameOptionsMiddleware",
    "allauth.account.middleware.AccountMiddleware",
    "common.web.middleware.SignInMiddleware",
    "common.web.error_handling.ActionErrorMiddleware",
]

SECURE_CSP = {
    "default-src": [CSP.NONE],
    "script-src": [CSP.SELF],
    "style-src": [CSP.SELF],
    "img-src": [CSP.SELF, "data:"],
    "font-src": [CSP.SELF],
    "connect-src": [CSP.SELF],
    "base-uri": [CSP.NONE],
    "frame-ancestors": [CSP.NONE],
    "form-action": [CSP.SELF],
}

TEMPLATES = [
    {
        "BACKEND": "django.template.backends.django.DjangoTemplates",
        "APP_DIRS": True,
        "OPTIONS": {
            "context_processors": [
                "django.template.context_processors.request",
                "django.contrib.auth.context_processors.auth",
                "django.contrib.messages.context_processors.messages",
                "config.navigation.get_navigation_context",
            ]
        },
    }
]

FORM_RENDERER = "common.web.forms.Renderer"

STATIC_URL = "/static/"
STATIC_ROOT: Path | None = None
WHITENOISE_USE_FINDERS = True

USE_TZ = True
USE_I18N = False
TIME_ZONE = "UTC"

# API

API_RATE = read_count("CORRAL_API_RATE", 12_000, minimum=1)

REST_FRAMEWORK = {
    "DEFAULT_AUTHENTICATION_CLASSES": ["accounts.api.authentication.BearerAuthentication"],
    "DEFAULT_CONTENT_NEGOTIATION_CLASS": "common.api.parsing.Negotiation",
    "DEFAULT_FILTER_BACKENDS": ["common.api.filters.FilterBackend"],
    "DEFAULT_METADATA_CLASS": None,
    "DEFAULT_PAGINATION_CLASS": "common.api.paging.CursorPagination",
    "DEFAULT_PARSER_CLASSES": ["common.api.parsing.JSONParser"],
    "DEFAULT_PERMISSION_CLASSES": ["rest_framework.permissions.IsAuthenticated"],
    "DEFAULT_RENDERER_CLASSES": ["rest_framework.renderers.JSONRenderer"],
    "DEFAULT_SCHEMA_CLASS": "common.api.schema.AutoSchema",
    "EXCEPTION_HANDLER": "common.api.problems.handle_api_exception",
    # JSON escapes can encode the lone surrogates that a journal may contain. UTF-8 cannot.
    "UNICODE_JSON": False,
}
SPECTACULAR_SETTINGS = {
    "TITLE": "Corral",
    "DESCRIPTION": "Run AI agents unattended, and see why each ran, what it did and what it cost.",
    "VERSION": "1",
    "DEFAULT_GENERATOR_CLASS": "common.api.schema.SchemaGenerator",
    "OAS_VERSION": "3.1.0",
    "COMPONENT_SPLIT_REQUEST": True,
    "SCHEMA_PATH_PREFIX": "/api/v1",
    "SERVE_INCLUDE_SCHEMA": False,
    "POSTPROCESSING_HOOKS": [
        "common.api.schema.add_problem_schema",
        "common.api.schema.simplify_nullable_json",
    ],
}

# Authentication

AUTH_USER_MODEL = "accounts.User"
AUTHENTICATION_BACKENDS = ["allauth.account.auth_backends.AuthenticationBackend"]
AUTH_PASSWORD_VALIDATORS = [
    {"NAME": f"django.contrib.auth.password_validation.{name}Validator"}
    for name in ("MinimumLength", "CommonPassword", "NumericPassword")
]
LOGIN_URL = "account_login"
LOGIN_REDIRECT_URL = "/"
SIGNUP_OPEN = env.bool("CORRAL_SIGNUP_OPEN", False)

ACCOUNT_ADAPTER = "accounts.web.adapter.AccountAdapter"
ACCOUNT_LOGIN_METHODS = {"email"}
ACCOUNT_SIGNUP_FIELDS = ["email*", "password1*"]
ACCOUNT_USER_MODEL_USERNAME_FIELD = None
ACCOUNT_EMAIL_VERIFICATION = "none"
ACCOUNT_EMAIL_UNKNOWN_ACCOUNTS = False
ACCOUNT_EMAIL_SUBJECT_PREFIX = "[Corral] "
ACCOUNT_SESSION_REMEMBER = True
ACCOUNT_DEFAULT_HTTP_PROTOCOL = _public_url_parts.scheme
ACCOUNT_FORMS = {
    "login": "accounts.web.signin.SignInForm",
    "change_password": "accounts.web.signin.PasswordForm",
}
PASSWORD_RESET_TIMEOUT = 3600

# Corral serves plain HTTP, so an https PUBLIC_URL implies a reverse proxy.
ALLAUTH_TRUSTED_PROXY_COUNT = read_count(
    "CORRAL_PROXY_COUNT", int(_public_url_parts.scheme == "https")
)

MFA_ADAPTER = "accounts.web.adapter.TwoFactorAdapter"
MFA_ALLOW_UNVERIFIED_EMAIL = True
MFA_TOTP_ISSUER = "Corral"
MFA_TOTP_TOLERANCE = 1

SOCIALACCOUNT_ADAPTER = "accounts.web.adapter.ProviderAdapter"
SOCIALACCOUNT_PROVIDERS = {}
if _issuer := env.str("CORRAL_OIDC_URL", "").rstrip("/"):
    SOCIALACCOUNT_PROVIDERS["openid_connect"] = {
        "OAUTH_PKCE_ENABLED": True,
        "VERIFIED_EMAIL": env.bool("CORRAL_OIDC_TRUST_EMAIL", False),
        "APP": {
            "provider_id": "sso",
            "name": env.str("CORRAL_OIDC_NAME", "single sign-on"),
            "client_id": env.str("CORRAL_OIDC_CLIENT_ID"),
            "secret": env.str("CORRAL_OIDC_CLIENT_SECRET"),
            "settings": {"server_url": _issuer},
        },
    }

# Mail

_mail = env.email("CORRAL_EMAIL_URL", "dummymail://")
vars().update(_mail)
HAS_MAIL = "dummy" not in _mail["EMAIL_BACKEND"]
EMAIL_TIMEOUT = 10
DEFAULT_FROM_EMAIL = env.str("CORRAL_EMAIL_FROM", f"Corral <corral@{_public_url_parts.hostname}>")

# Logs and metrics

METRICS_TOKEN = env.str("CORRAL_METRICS_TOKEN", "")

_formatter = "JSON" if env.str("CORRAL_LOG_FORMAT", "text").lower() == "json" else "Redacting"
_level = env.str("CORRAL_LOG_LEVEL", "INFO").upper()
if _level not in logging.getLevelNamesMapping():
    raise ImproperlyConfigured("CORRAL_LOG_LEVEL must be DEBUG, INFO, WARNING or ERROR")
LOGGING = {
    "version": 1,
    "disable_existing_loggers": False,
    "formatters": {"redacting": {"()": f"config.logs.{_formatter}Formatter"}},
    "filters": {"readiness": {"()": "config.logs.ReadinessFilter"}},
    "handlers": {"console": {"class": "logging.StreamHandler", "formatter": "redacting"}},
    "root": {"handlers": ["console"], "level": "WARNING"},
    "loggers": {
        "django": {"handlers": [], "level": "ERROR"},
        "django.request": {"filters": ["readiness"]},
        **{
            app: {"level": _level}
            for app in ("agents", "billing", "config", "corral", "notifications", "sandbox")
        },
    },
}
