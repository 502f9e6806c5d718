"""Development tools: table derivation, the corpus, benchmarks. None is needed at run time."""
