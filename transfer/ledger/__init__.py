"""The tables in the target that record what has been committed there."""
