"""What an engine must implement: `source`, `target`, and `feed` for capturing changes.

An engine gathers evidence and moves rows; it decides nothing. Every method raises a
`TransferError`, never its driver's own exceptions.
"""

# An engine's classes are checked against every capability, whichever of these it imports.
from transfer.engines.contracts import feed, source, target

__all__ = ["feed", "source", "target"]
