"""Platform tools: operations outside the sandbox, subject to the agent's access list."""
