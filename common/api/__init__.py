"""API infrastructure shared by all endpoints, excluding authentication."""
