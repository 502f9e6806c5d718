"""Derives formats/sass/timing/. docs/timing.md describes the method."""
