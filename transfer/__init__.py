"""Copy tables between databases; resume exactly or refuse."""
