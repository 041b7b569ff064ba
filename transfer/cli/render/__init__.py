"""Reports and errors as text for the terminal."""
