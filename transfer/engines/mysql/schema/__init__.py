"""Reading and building keys, indexes and constraints in MySQL and MariaDB."""
