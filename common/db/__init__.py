"""Postgres fields, constraints, bulk writes and connection handling."""
