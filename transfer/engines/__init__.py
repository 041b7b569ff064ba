"""The Source and Target protocols, and one folder per database."""
