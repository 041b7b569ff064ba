"""Status and statistics, read from the tracking database alone."""
