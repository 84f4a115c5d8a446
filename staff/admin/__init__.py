"""Django admin for all apps."""
