"""What the SQL databases have in common. No driver is imported here."""
