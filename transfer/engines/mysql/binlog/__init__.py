"""Following MySQL or MariaDB by its binary log, of which only the keys are decoded."""
