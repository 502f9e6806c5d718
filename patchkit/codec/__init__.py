"""The table engine: one description of a form drives decoding, encoding, printing and def/use."""
