"""Deciding what the target's tables will be. Nothing here writes."""
