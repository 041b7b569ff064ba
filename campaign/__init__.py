"""The fault campaign. See docs/faults.md."""
