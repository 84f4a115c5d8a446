"""Operator controls over runs: kill switches, spend pauses and reconciliation."""
