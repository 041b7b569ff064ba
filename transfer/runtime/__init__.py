"""What a runner holds while it works, with one object for each lifetime."""
