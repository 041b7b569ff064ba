"""AdventureWorks' tables, with their schemas, types, identities and primary keys."""

import re

COLUMNS = """
    SELECT s.name, t.name, c.name, TYPE_NAME(c.user_type_id), c.max_length, c.scale,
           c.is_nullable, c.is_identity
    FROM sys.tables t JOIN sys.schemas s ON s.schema_id = t.schema_id
    JOIN sys.columns c ON c.object_id = t.object_id ORDER BY s.name, t.name, c.column_id"""
VALUES = {
    "char": "N'a'",
    "xml": "N'<a/>'",
    "hierarchyid": "N'/1/'",
    "uniqueidentifier": "N'00000000-0000-0000-0000-000000000001'",
    "binary|geography": "0x01",
    "date": "'2014-06-30'",
    "time": "'07:00:00'",
    "": "1",
}


def _statements(script):
    """The simulator has no alias types, and its columns take no named constraints."""
    script = re.sub(r"--.*", "", script)
    aliases = dict(re.findall(r"CREATE TYPE \[(\w+)\] FROM (\S+)", script))
    aliases["sysname"] = "nvarchar(128)"
    yield from re.findall(r"(?m)^CREATE SCHEMA \[\w+\]", script)
    for table, body in re.findall(r"(?ms)^CREATE TABLE (\S+?) ?\((.*?)^\)", script):
        columns, row = [], {}
        for name, base, size, rest in re.findall(
            r"(?m)^\s*(\[\w[\w ]*\]) +(?!AS )\[?(\w+)\]? ?(\([^)]*\))?(.*)", body
        ):
            declared = aliases.get(base, base) + ("(schemata)" if "[" in size else size)
            identity = " IDENTITY(1, 1)" if "IDENTITY" in rest else ""
            columns.append(f"{name} {declared}{identity} {'NOT ' * ('NOT NULL' in rest)}NULL")
            if not identity:
                row[name] = next(
                    v for kind, v in VALUES.items() if re.search(kind, declared.lower())
                )
        yield f"CREATE TABLE {table} ({', '.join(columns)})"
        yield f"INSERT INTO {table} ({', '.join(row)}) VALUES ({', '.join(row.values())})"
    keyed = r"ALTER TABLE (\S+) WITH CHECK ADD\s+CONSTRAINT \S+ PRIMARY KEY \w+\s*\(([^)]*)\)"
    for table, key in re.findall(keyed, script):
        yield f"ALTER TABLE {table} ADD PRIMARY KEY ({' '.join(key.split())})"


def test_every_table_arrives_in_its_schema_or_the_login_is_told_its_grants(
    transfer, mssql, other_mssql, samples
):
    script = (samples / "schemas/adventureworks.mssql.sql").read_text("utf-8-sig")
    mssql.run(*_statements(script))
    schemas = ["HumanResources", "Person", "Production", "Purchasing", "Sales"]
    reader = mssql.url_denied("VIEW DEFINITION", *(f"SELECT ON SCHEMA::{s}" for s in schemas))
    mssql.obey(transfer.start(reader, other_mssql, expect=1).err)

    tables = transfer.start(reader, other_mssql, "--json").json["tables"]
    assert [table["rows"] for table in tables] == [1] * 71
    copied = [row for row in other_mssql.run(COLUMNS) if not row[1].startswith("_transfer_")]
    assert copied == mssql.run(COLUMNS)
    assert sum("XML schema" in each for table in tables for each in table["left_behind"]) == 6
