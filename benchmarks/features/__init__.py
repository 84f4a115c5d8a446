"""Benchmarks of each feature through pages, API, MCP and CLI, with small and large inputs."""
