"""Benchmarks of concurrent steps, waits and queues."""
