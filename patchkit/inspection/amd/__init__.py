"""The parts of `dump`, `diff` and `verify` that read AMD's files."""
