"""The form in which rows travel, and the libraries that work on it."""
