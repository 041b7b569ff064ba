"""Connecting to SQL Server through mssql-python or pyodbc."""
