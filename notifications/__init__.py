"""Notification endpoints, their deliveries, and email."""
