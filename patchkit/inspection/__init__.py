"""Looking at a binary without changing it: dump, diff and verify."""
