"""Finds what the control words fail to protect. docs/scheduling.md lists the rules."""
