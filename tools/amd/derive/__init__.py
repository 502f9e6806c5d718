"""Derives formats/amd/tables from LLVM. docs/tables.md describes the method."""
