"""Read-only views of a list of instructions."""
