"""Domain-independent utilities shared by all apps."""
