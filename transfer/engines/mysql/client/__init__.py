"""Connecting to MySQL and MariaDB through PyMySQL."""
