"""Proves two programs equal, with every operation as an uninterpreted function."""
