"""A project's HTTP endpoints, MCP servers, bound secrets and allowed hosts."""
