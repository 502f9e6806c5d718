"""Tools for AMD targets: the corpus, LLVM as an oracle, the derivation and the survey."""
