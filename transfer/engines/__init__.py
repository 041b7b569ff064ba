"""The contracts of sources and targets, what engines share, and one folder per database."""
