"""Schedules, events and incoming webhooks, which submit triggers for admission."""
