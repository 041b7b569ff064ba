"""The engine for MySQL and MariaDB, which tells them apart when it connects."""
