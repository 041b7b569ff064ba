"""Find the differences between source and target, and write them."""
