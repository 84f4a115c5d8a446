"""End-to-end benchmarks. docs/internals/benchmarks.md has the method and the results."""
