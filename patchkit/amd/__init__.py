"""AMD: the instruction sets from GCN to RDNA4 and CDNA4, their hazards, and their containers."""
