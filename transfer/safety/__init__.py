"""Evidence and the verdict on it. Pure: nothing here touches a database."""
