"""The life cycle of a run: admission, attempts, interrupts and finalization."""
