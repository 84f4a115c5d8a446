"""CLI commands that use the API. They require a URL and a token, but no Django settings."""
