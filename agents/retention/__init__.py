"""Deletion of expired journals, files, decisions and events."""
