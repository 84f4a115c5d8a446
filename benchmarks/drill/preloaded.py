"""Imports that the fork server preloads, so that processes restart quickly."""

import gc
from importlib import import_module

import django

django.setup()
for name in ("corral.cli", "agents.tasks", "celery.bin.celery", "celery.apps.worker"):
    import_module(name)
gc.freeze()
