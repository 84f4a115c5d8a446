"""The run worker, which executes a run's program in a sandbox, one step at a time."""
