"""Quick builds: the same compiler, spared the work that is the same for every trial."""
