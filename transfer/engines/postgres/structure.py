"""A table's indexes, constraints, defaults and sequences, and the database's other objects."""

from collections import defaultdict
from collections.abc import Collection
from typing import Any

from transfer.engines import meanings
from transfer.engines.postgres.catalog import Relation
from transfer.engines.postgres.connection import Connection
from transfer.model.structure import Comment, Counter, ForeignKey, Index, Structure
from transfer.model.tables import TableName

# SQL that calls a function of the user's own cannot go without it, and routines are not copied.
CALLS_OWN = """EXISTS (
    SELECT FROM pg_depend d WHERE d.classid = '{catalog}'::regclass AND d.objid = {oid}
    AND d.refclassid = 'pg_proc'::regclass
    AND NOT EXISTS (SELECT FROM pg_depend e WHERE e.objid = d.refobjid AND e.deptype = 'e'))"""

_NAMES = """ARRAY(
    SELECT attname::text FROM unnest({numbers}) WITH ORDINALITY u (attnum, position)
    JOIN pg_attribute a ON a.attrelid = {table} AND a.attnum = u.attnum ORDER BY position)"""

_INDEXES = f"""
    SELECT indrelid, c.relname, {_NAMES.format(numbers="i.indkey[0:indnkeyatts - 1]", table="indrelid")},
           indisunique, k.contype, k.condeferrable, indoption::int2[],
           am.amname = 'btree' AND indexprs IS NULL AND indpred IS NULL,
           substr(pg_get_indexdef(c.oid), strpos(pg_get_indexdef(c.oid),
               ' USING ' || quote_ident(am.amname) || ' (') + 1),
           pg_get_constraintdef(k.oid), {CALLS_OWN.format(catalog="pg_class", oid="c.oid")}
    FROM pg_index i JOIN pg_class c ON c.oid = indexrelid JOIN pg_am am ON am.oid = c.relam
    LEFT JOIN pg_constraint k ON k.conindid = c.oid AND k.contype IN ('u', 'x')
    WHERE indrelid = ANY(?::oid[]) AND indisvalid AND NOT indisprimary ORDER BY 2"""

# A key to a partitioned table has a child for each partition, which is not a key of its own.
_FOREIGN_KEYS = f"""
    SELECT conrelid, conname, {_NAMES.format(numbers="conkey", table="conrelid")}, nspname, relname,
           {_NAMES.format(numbers="confkey", table="confrelid")}, confdeltype, confupdtype,
           CASE WHEN condeferred THEN 'DEFERRABLE INITIALLY DEFERRED' WHEN condeferrable
               THEN 'DEFERRABLE' END,
           confmatchtype = 's' AND pg_get_constraintdef(k.oid) !~ 'SET (NULL|DEFAULT) \\('
    FROM pg_constraint k JOIN pg_class c ON c.oid = confrelid
        JOIN pg_namespace n ON n.oid = relnamespace
    WHERE conrelid = ANY(?::oid[]) AND contype = 'f' AND conparentid = 0 ORDER BY 2"""
_ACTIONS = {"a": "NO ACTION", "r": "RESTRICT", "c": "CASCADE", "n": "SET NULL", "d": "SET DEFAULT"}

_CHECKS = f"""
    SELECT conrelid, conname, pg_get_expr(conbin, conrelid),
           NOT convalidated OR {CALLS_OWN.format(catalog="pg_constraint", oid="k.oid")}
    FROM pg_constraint k WHERE conrelid = ANY(?::oid[]) AND contype = 'c' ORDER BY 2"""

# The sequence behind an identity column, or behind a default that is just its nextval().
SEQUENCE_OF = """coalesce(
    CASE WHEN a.attidentity <> '' THEN pg_get_serial_sequence(a.attrelid::regclass::text,
        a.attname)::regclass END,
    (SELECT p.refobjid::regclass FROM pg_attrdef f JOIN pg_depend p ON p.objid = f.oid
     AND p.classid = 'pg_attrdef'::regclass JOIN pg_sequence ON seqrelid = p.refobjid
     WHERE f.adrelid = a.attrelid AND f.adnum = a.attnum
       AND pg_get_expr(f.adbin, f.adrelid) ~ '^nextval\\(''[^()]*''::regclass\\)$'))"""

_COLUMNS = f"""
    SELECT attrelid, attname, CASE WHEN attgenerated = '' THEN pg_get_expr(adbin, adrelid) END,
           {CALLS_OWN.format(catalog="pg_attrdef", oid="ad.oid")}, attidentity,
           seqrelid::regclass::text, seqincrement,
           CASE WHEN seqcycle OR seqmin <> 1 OR seqmax NOT IN (32767, 2147483647, 9223372036854775807)
                THEN format('MINVALUE %%s MAXVALUE %%s START %%s %%sCYCLE', seqmin, seqmax, seqstart,
                            CASE WHEN NOT seqcycle THEN 'NO ' END) END,
           has_sequence_privilege(seqrelid, 'SELECT'),
           seqrelid = pg_get_serial_sequence(attrelid::regclass::text, attname)::regclass,
           col_description(attrelid, attnum), attcollation <> (SELECT typcollation FROM pg_type
               WHERE oid = atttypid)
    FROM pg_attribute a LEFT JOIN pg_attrdef ad ON adrelid = attrelid AND adnum = attnum
    LEFT JOIN pg_sequence ON seqrelid = {SEQUENCE_OF}
    WHERE attrelid = ANY(?::oid[]) AND attnum > 0 AND NOT attisdropped ORDER BY attnum"""

_TABLE = """
    SELECT oid, obj_description(oid, 'pg_class'), ARRAY(
        SELECT 'trigger ' || tgname FROM pg_trigger WHERE tgrelid = c.oid AND NOT tgisinternal
        UNION ALL SELECT 'rule ' || rulename FROM pg_rewrite WHERE ev_class = c.oid AND ev_type <> '1'
        UNION ALL SELECT 'policy ' || polname FROM pg_policy WHERE polrelid = c.oid
        UNION ALL SELECT 'partitions and what is defined on them' WHERE relkind = 'p'
        UNION ALL SELECT 'inheritance' WHERE EXISTS (SELECT FROM pg_inherits WHERE inhrelid = c.oid)
        UNION ALL SELECT 'grants' WHERE relacl IS NOT NULL)
    FROM pg_class c WHERE oid = ANY(?::oid[])"""

_OTHER_OBJECTS = """
    SELECT DISTINCT kind || ' ' || CASE WHEN nspname = current_schema() THEN ''
        ELSE nspname || '.' END || name
    FROM (SELECT oid, relnamespace, relname, CASE relkind WHEN 'v' THEN 'view' WHEN 'm'
        THEN 'materialized view'
                 WHEN 'f' THEN 'foreign table' ELSE 'sequence' END
          FROM pg_class c WHERE oid <> ALL(?::oid[]) AND (relkind IN ('v', 'm', 'f')
              OR relkind = 'S' AND NOT EXISTS (
              SELECT FROM pg_depend WHERE c.oid IN (objid, refobjid)
              AND (classid = 'pg_attrdef'::regclass OR deptype = 'i')))
          UNION ALL SELECT oid, pronamespace, proname, 'routine' FROM pg_proc WHERE oid >= 16384
         ) o (oid, namespace, name, kind)
    JOIN pg_namespace n ON n.oid = namespace
    WHERE nspname !~ '^(pg_|_transfer_|information_schema$)'
      AND NOT EXISTS (SELECT FROM pg_depend WHERE objid = o.oid AND deptype IN ('e', 'i'))
    ORDER BY 1"""

_Answers = dict[str, list[list[Any]]]
"""One table's rows, by query."""


def other_objects(connection: Connection, copied: list[int]) -> tuple[str, ...]:
    return tuple(name for (name,) in connection.execute(_OTHER_OBJECTS, [copied]))


def structures(
    connection: Connection, relations: Collection[Relation]
) -> dict[TableName, Structure]:
    """Of all at once, so that a slow link is crossed five times and not five times a table."""
    found: dict[int, _Answers] = {relation.oid: defaultdict(list) for relation in relations}
    for query in (_TABLE, _INDEXES, _FOREIGN_KEYS, _CHECKS, _COLUMNS):
        for oid, *row in connection.execute(query, [list(found)]):
            found[oid][query].append(row)
    return {each.table.name: _structure(connection, each, found[each.oid]) for each in relations}


def _structure(connection: Connection, relation: Relation, answers: _Answers) -> Structure:
    names = [column.name for column in relation.table.columns]
    [(description, left)] = answers[_TABLE]
    indexes, keys, checks, defaults, counters = [], [], [], [], []
    comments = [Comment(None, description)] if description else []

    for row in answers[_INDEXES]:
        name, columns, unique, kind, deferrable, options, plain, sql, constraint, calls_own = row
        if calls_own:
            left.append(f"index {name}")
            continue
        descending = tuple(
            c for c, option in zip(columns, options, strict=False) if plain and option & 1
        )
        involved = tuple(columns) if plain else meanings.mentioned(sql, names)
        # Nowhere else can its check be put off, so elsewhere it could refuse what the source allows.
        plain = plain and kind != "x" and not deferrable and "NULLS NOT DISTINCT" not in sql
        indexes.append(
            Index(name, involved, unique, bool(kind), plain, descending, constraint or sql)
        )

    for name, columns, schema, parent, theirs, *actions, timing, simple in answers[_FOREIGN_KEYS]:
        if simple:
            on_delete, on_update = (_ACTIONS[action] for action in actions)
            keys.append(
                ForeignKey(
                    name,
                    tuple(columns),
                    schema,
                    parent,
                    tuple(theirs),
                    on_delete,
                    on_update,
                    timing,
                )
            )
        else:
            left.append(f"foreign key {name}")

    for name, sql, unusable in answers[_CHECKS]:
        if unusable:
            left.append(f"check {name}")
        else:
            checks.append(meanings.check(name, sql, names))

    for row in answers[_COLUMNS]:
        name, sql, calls_own, identity, sequence, *rest, comment, collated = row
        if sequence:
            step, limits, readable, owned = rest
            following = None
            if readable:
                query = f"SELECT last_value::numeric + {step} * is_called::int FROM {sequence}"
                following = int(connection.execute(query)[0][0])
            else:
                left.append(f"the next value of {sequence}, which this role may not read")
            always, native = identity == "a", None if identity else sequence
            counters.append(Counter(name, following, step, always, native, bool(owned), limits))
        elif calls_own:
            left.append(f"default of {name}")
        elif sql:
            defaults.append(meanings.default(name, sql))
        comments += [Comment(name, comment)] if comment else []
        left += [f"collation of {name}"] if collated else []
    parts = tuple(indexes), tuple(keys), tuple(checks), tuple(defaults), tuple(counters)
    return Structure(*parts, tuple(comments), tuple(left))
