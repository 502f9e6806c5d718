"""Finds what the hardware does not wait for by itself. docs/amd-hazards.md has the model."""
