"""Deciding whether a run can go on, and bringing its committed rows up to date."""
