"""Two databases as pg_dump prints them. Every difference must be one that the run listed."""

import re
import subprocess
from collections import defaultdict

_HEADER = re.compile(r"^--\n-- Name: (.*); Type: (.*); Schema: (.*); Owner: .*\n--\n", re.M)
_NAME = r'(?:"(?:[^"]|"")*"|[\w$]+)'
_RELATION = re.compile(
    rf"\b(?:TABLE|ON|COLUMN|OWNED BY|(?<=DELETE )TO|(?<=INSERT )TO)(?: ONLY)? ({_NAME})\.({_NAME})"
)
_COLUMN = rf"ALTER COLUMN ({_NAME})"
_ROUTINES = ("FUNCTION", "PROCEDURE", "AGGREGATE")

# What a statement that only the source has looks like, and how its table's list must name it.
_STATEMENTS = [
    (rf"CREATE (?:CONSTRAINT )?TRIGGER ({_NAME})", "trigger {}"),
    (rf"(?:(?:DISABLE|ENABLE(?: ALWAYS| REPLICA)?)|COMMENT ON) TRIGGER ({_NAME})", "trigger {}"),
    (rf"CREATE RULE ({_NAME})", "rule {}"),
    (rf"CREATE POLICY ({_NAME})", "policy {}"),
    (r"ROW LEVEL SECURITY", "row security"),
    (r"REPLICA IDENTITY", "replica identity"),
    (r"CLUSTER ON", "clustering"),
    (rf"{_COLUMN} SET STATISTICS", "statistics target of {}"),
    (rf"{_COLUMN} SET STORAGE", "storage of {}"),
    (rf"{_COLUMN} SET COMPRESSION", "compression of {}"),
    (rf"{_COLUMN} SET \(", "planner options of {}"),
    (rf"{_COLUMN} SET DEFAULT", "default of {}"),
    (rf"^GRANT \w+\(({_NAME})\)", "grants of {}"),
    (r"^(?:GRANT|REVOKE) [A-Z, ]+ ON TABLE", "grants"),
    (rf"^(?:GRANT|REVOKE) .* ON SEQUENCE {_NAME}\.({_NAME})", "grants of sequence {}"),
    (rf"^COMMENT ON SEQUENCE {_NAME}\.({_NAME})", "comment of sequence {}"),
    (rf"^COMMENT ON INDEX {_NAME}\.({_NAME})", "comment of index {}"),
    (rf"^COMMENT ON CONSTRAINT ({_NAME})", "comment of constraint {}"),
    (rf"^ALTER INDEX {_NAME}\.({_NAME}) ALTER COLUMN", "statistics target of index {}"),
    (rf"^CREATE (?:UNIQUE )?INDEX ({_NAME})", "index {}"),
    (rf"ADD CONSTRAINT ({_NAME}) (?:UNIQUE|EXCLUDE)", "index {}"),
    (rf"ADD CONSTRAINT ({_NAME}) FOREIGN KEY", "foreign key {}"),
    (rf"ADD CONSTRAINT ({_NAME}) PRIMARY KEY", "primary key {}"),
    (rf"CONSTRAINT ({_NAME}) CHECK", "check {}"),
    (rf"ADD CONSTRAINT {_NAME} NOT NULL ({_NAME}) NOT VALID", "NOT NULL of {}, which is not valid"),
    (r"^PARTITION BY", "partitions and what is defined on them"),
    (r"^WITH \(", "storage parameters"),
    (r"^UNLOGGED$", "being unlogged"),
]
# What a listed item excuses in its column's definition. It is taken out on both sides.
_CLAUSES = [
    ("collation of {}", rf" COLLATE {_NAME}\.{_NAME}$"),
    ("the expression that generates {}", r" GENERATED ALWAYS AS \(.*\)( STORED)?"),
    ("virtual generation of {} (it is stored)", r"(?<=\)) STORED"),
    ("default of {}", r" DEFAULT .*?(?=( NOT NULL)?$)"),
]


def unlisted(source, target, report):
    """The differences that the report does not account for."""
    listed = _Listed(source, report)
    ours, theirs = (listed.excuse(_dump(side, source.server.bin)) for side in (source, target))
    lacking = [f"only in the source: {unit[3]}" for unit in ours - theirs if not listed.has(*unit)]
    extra = [f"only in the target: {unit[3]}" for unit in theirs - ours if not listed.adds(*unit)]
    return sorted(lacking + extra)


def _bare(name):
    return name[1:-1].replace('""', '"') if name.startswith('"') else name


def _dump(database, programs):
    """Statements, and the lines of CREATE TABLE, each with its object's kind, schema and name."""
    command = [programs / "pg_dump", "-s", "-O", "-T", "*._transfer_*", database.url]
    text = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    text = re.sub(
        r"(?m)^(SET default_table.*|\\.*|--\n-- PostgreSQL database dump.*\n--)\n", "", text
    )
    # The older server stamps its columns with this option. Only its own pg_dump knows to omit it.
    text = re.sub(r"(?m)^ALTER TABLE .* SET \(pg_attver=\d+\);\n", "", text)
    _, *pieces = _HEADER.split(text)
    units = set()
    for name, kind, schema, body in zip(*(pieces[n::4] for n in range(4)), strict=True):
        statements = [body.strip()] if kind in _ROUTINES else re.split(r";\n+", body.strip() + "\n")
        for statement in filter(None, statements):
            parts = _lines(statement) if re.match(r"CREATE (UNLOGGED )?TABLE", statement) else []
            units |= {(kind, schema, name, " ".join(part.split())) for part in parts or [statement]}
    return units


def _lines(create):
    head, *lines = re.split(r",?\n(?=    \S|\)|[A-Z]+ [(B])", create)
    unlogged = ["UNLOGGED"] if " UNLOGGED " in head else []
    return [head.replace(" UNLOGGED ", " "), *unlogged, *lines]


class _Listed:
    def __init__(self, source, report):
        self._objects = set(report["left_behind"])
        self._tables = defaultdict(set)
        for table in report["tables"]:
            declined = re.findall(
                r"(?m)^could not be given its (.*?) \(", "\n".join(table["notes"])
            )
            self._tables[table["name"].rpartition(".")[2]] |= {*table["left_behind"], *declined}
        # Each index, sequence and partition, by the table that it is part of.
        self._whole = dict(
            source.run(
                "SELECT c.relname, t.relname FROM pg_class c JOIN pg_class t ON t.oid = coalesce("
                " (SELECT indrelid FROM pg_index WHERE indexrelid = c.oid), pg_partition_root(c.oid),"
                " (SELECT refobjid FROM pg_depend WHERE objid = c.oid AND c.relkind = 'S'"
                "  AND deptype IN ('a', 'i')))"
            )
        )

    def _table(self, kind, name, text):
        if kind == "TABLE":
            return name
        if found := re.match(rf"(?:ALTER|.*? ON) (?:INDEX|SEQUENCE) {_NAME}\.({_NAME})", text):
            return self._whole.get(_bare(found[1]), "")
        found = _RELATION.search(text)
        return _bare(found[2]) if found else ""

    def _names(self, name, *kinds):
        return any(
            re.fullmatch(rf"({'|'.join(kinds)}) (\S+\.)?{re.escape(name)}", each, re.I)
            for each in self._objects
        )

    def excuse(self, units):
        return {(*unit[:3], self._excused(*unit)) for unit in units}

    def _excused(self, kind, _, name, text):
        listed = self._tables[self._table(kind, name, text)]
        if kind == "CONSTRAINT" and f"storage parameters of index {name.split()[-1]}" in listed:
            return re.sub(r" WITH \(.*?\)", "", text)
        if kind in ("TYPE", "DOMAIN") and self._names(name, "collation of type"):
            return re.sub(rf" COLLATE {_NAME}\.{_NAME}", "", text)
        if kind != "TABLE" or text.startswith(("ALTER ", "CREATE ")):
            return text
        column = _bare(re.match(rf"{_NAME}|", text)[0])
        for each in listed:
            if found := re.fullmatch("the name of constraint (.*)", each):
                text = text.replace(f" CONSTRAINT {found[1]} NOT NULL", " NOT NULL")
            if re.fullmatch(rf"NO INHERIT of {name}_{re.escape(column)}_not_null", each):
                text = text.removesuffix(" NO INHERIT")
            if each.startswith(f"the type of {column} ("):
                text = re.sub(rf"^({_NAME}) .*?(?=( DEFAULT .*| NOT NULL)?$)", r"\1", text, count=1)
        for item, clause in _CLAUSES:
            text = re.sub(clause, "", text) if item.format(column) in listed else text
        return text

    def has(self, kind, _, name, text):
        table = self._table(kind, name, text)
        listed = self._tables[table]
        if self._whole.get(table, table) != table or " ON ONLY " in text or "ATTACH" in kind:
            return "partitions and what is defined on them" in self._tables[self._whole[table]]
        if self._is_reshaped(kind, table) or self._names(table, "view", "materialized view"):
            return True
        for pattern, item in _STATEMENTS:
            found = re.search(pattern, text)
            if found and item.format(*map(_bare, found.groups())) in listed:
                return True
        return self._is_other_object(kind, name)

    def _is_other_object(self, kind, name):
        if kind in ("COMMENT", "ACL"):
            aspect = "comment of " if kind == "COMMENT" else "grants of "
            kind, name = re.match(r"((?:[A-Z]+ )+)(.*)", name).groups()
            kind = {"DOMAIN": "TYPE"}.get(kind.strip(), kind.strip())
            # Every database has this schema, with the comment and grants of its version.
            if (kind, name) == ("SCHEMA", "public") or self._names(_bare(name), aspect + kind):
                return True
        retyped = (each for listed in self._tables.values() for each in listed)
        if kind == "DOMAIN" and any(
            re.match(rf"the type of .* \({name};", each) for each in retyped
        ):
            return True
        if kind in _ROUTINES:
            return self._names(_bare(name.partition("(")[0]), "routine")
        if kind in ("CAST", "OPERATOR", "DEFAULT ACL"):
            return any(each.startswith(kind.lower()) for each in self._objects)
        kind = {"DOMAIN": "type", "STATISTICS": "statistics object"}.get(kind, kind)
        kind = re.sub(" OWNED BY$|(?<=PUBLICATION) TABLE", "", kind)
        return self._names(_bare(name.split()[0]), kind) or (kind, name) == ("SCHEMA", "public")

    def _is_reshaped(self, kind, table):
        """Its columns come from a parent or a type, and so are printed with that."""
        return kind in ("TABLE", "DEFAULT") and any(
            each == "inheritance" or each.startswith("being of type")
            for each in self._tables[table]
        )

    def adds(self, kind, _, name, text):
        table = self._table(kind, name, text)
        listed = self._tables[table]
        if " PRIMARY KEY " in text:
            return any(each.startswith("primary key ") for each in listed)
        if kind == "INDEX" and "partitions and what is defined on them" in listed:
            return True
        return self._is_reshaped(kind, table)
