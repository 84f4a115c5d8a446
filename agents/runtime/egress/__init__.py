"""The worker's egress proxy, through which shell commands reach their agent's allowed hosts."""
