"""Django admin and the staff API."""
