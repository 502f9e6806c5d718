"""Derives the SASS tables in formats/sass by probing nvdisasm. See docs/tables.md."""
