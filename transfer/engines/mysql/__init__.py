"""MySQL and MariaDB. Which of the two a server is, it says itself."""
