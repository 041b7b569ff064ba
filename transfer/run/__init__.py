"""The runner, and one module per phase."""
