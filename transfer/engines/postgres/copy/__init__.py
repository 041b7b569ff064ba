"""Moving rows with COPY."""
