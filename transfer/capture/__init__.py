"""Change capture: the rows that a feed names are read under a snapshot and written in one round."""
