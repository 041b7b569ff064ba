"""The change feed of MySQL and MariaDB, which decodes only the keys in the binary log."""
