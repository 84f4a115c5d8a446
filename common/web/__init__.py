"""Utilities shared by the HTML views of all apps."""
