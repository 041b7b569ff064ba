"""Noticing that a connection has gone silent, and ending it."""
