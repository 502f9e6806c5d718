"""ELF files and the DWARF tables in them, read and written without loss."""
