"""The seeded fault drill. docs/internals/drill.md describes it."""
