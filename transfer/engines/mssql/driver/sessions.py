"""Asking the server about another of our sessions, which is known by its number and login time."""

WHO = """SELECT session_id, CONVERT(nvarchar(23), login_time, 121)
    FROM sys.dm_exec_sessions WHERE session_id = @@SPID"""

# Without VIEW SERVER STATE, reading dm_exec_connections fails. The other two would just be empty.
IS_THERE = """SELECT 1 FROM sys.dm_exec_connections c
    JOIN sys.dm_exec_sessions s ON s.session_id = c.session_id
    LEFT JOIN sys.dm_exec_requests r ON r.session_id = c.session_id
    WHERE s.session_id = ? AND CONVERT(nvarchar(23), s.login_time, 121) = ?"""
IS_AT_WORK = f"""{IS_THERE} AND (
    (r.session_id IS NOT NULL AND ISNULL(r.wait_type, N'') <> N'ASYNC_NETWORK_IO')
    OR c.last_read > DATEADD(second, -2, GETDATE()) OR c.last_write > DATEADD(second, -2, GETDATE()))"""
