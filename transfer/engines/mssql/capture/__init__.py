"""Following SQL Server through Change Tracking or change data capture."""
