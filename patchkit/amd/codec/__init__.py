"""Words and text in LLVM's syntax, on the shared table engine."""
