"""From the rows that a reader gives to the rows that are written: one path for load and compare."""
