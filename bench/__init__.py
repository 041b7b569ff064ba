"""Times transfer beside its peers. Run it with scripts/bench."""
