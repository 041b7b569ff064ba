"""Turn the rows that are read into the rows that are written, for both loading and comparing."""
