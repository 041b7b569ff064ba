"""The round: what a feed names, read again under a view and written in one transaction."""
