"""Creating, validating and versioning agents."""
