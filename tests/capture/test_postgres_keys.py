"""Every type that can be a key names its rows, alone and in composites, with several keys a round."""

import pytest

# Each gives four distinct values of the type, as g goes from 1 to 4.
KEYS = {
    "smallint": "g - 2",
    "bigint": "9223372036854775803 + g",
    "numeric": "(ARRAY[1.0, 2.50, -0.000001, 1e30])[g]",
    "numeric(12,3)": "g / 8.0",
    "real": "g / 3.0",
    "double precision": "(ARRAY['1e-320', '-0', '0.1', '1e308'])[g]",
    "money": "g * 1000.25",
    "text": """(ARRAY['', 'a"b\\c', 'NULL', E'{é,\\n}'])[g]""",
    "char(5)": "(ARRAY['a', ' a', 'A', ''])[g]",
    "varchar(5)": "(ARRAY['a', 'a ', 'A', ''])[g]",
    '"char"': "chr(96 + g)",
    "name": "'n' || g",
    "citext": "(ARRAY['a', 'B', 'É', 'dD'])[g]",
    "bytea": "(ARRAY['', '\\x00', '\\x5c27', '\\xff'])[g]",
    "date": "(ARRAY['0001-01-01', '2024-02-29', '9999-12-31', 'infinity'])[g]",
    "time": "(ARRAY['00:00', '12:00:00.000001', '23:59:59.999999', '01:00'])[g]",
    "timetz": "'12:00+0' || g",
    "timestamp(3)": "'2024-03-31 02:30:00.00' || g",
    "timestamptz": "'2024-10-27 02:30:00.5+0' || g",
    "interval": "(ARRAY['1 mon', '-1 day +2 hours', '1 us', '400 days'])[g]",
    "uuid": "md5(g::text)",
    "inet": "(ARRAY['10.0.0.1', '10.0.0.1/8', '::1', '::ffff:1.2.3.4'])[g]",
    "cidr": "'10.' || g || '.0.0/16'",
    "macaddr": "'08:00:2b:01:02:0' || g",
    "bit(4)": "g::bit(4)",
    "varbit": "repeat('0', g)",
    "jsonb": "(ARRAY['null', '\"a\"', '{\"b\": 1.50}', '[]'])[g]",
    "int[]": "ARRAY[g, NULL]",
    "text[]": "ARRAY['a b', g::text]",
    "int4range": "int4range(g, g * 2)",
    "tstzrange": "tstzrange('2024-01-01'::timestamptz + g * interval '1 day', NULL)",
    "tsvector": "'w' || g",
    "oid": "4294967291 + g",
    "pg_lsn": "'1/' || g",
    "mood": "(enum_range(NULL::mood))[g]",
    "pair": "ROW(g, NULL)",
    "positive": "g",
}


@pytest.mark.parametrize("engine", ["postgres", "duckdb"])
def test_rows_are_found_by_keys_of_every_type(transfer, postgres, database, engine):
    target, tables = database(engine), []
    postgres.run(
        "CREATE EXTENSION citext; CREATE TYPE mood AS ENUM ('z', 'a b', '', 'é')",
        "CREATE TYPE pair AS (n int, t text); CREATE DOMAIN positive AS int CHECK (VALUE > 0)",
    )
    for number, (kind, value) in enumerate(KEYS.items()):
        for name, key in ((f"alone{number}", "k"), (f"among{number}", "flag, k, id")):
            tables.append(name)
            postgres.run(
                f"CREATE TABLE {name} (id int, flag bool, k {kind}, v int, PRIMARY KEY ({key}))",
                f"INSERT INTO {name} SELECT g, g > 2, ({value})::{kind}, 0 FROM generate_series(1, 4) g",
            )
    transfer.start(postgres, target, "--capture", "log")
    postgres.run(*(f"UPDATE {t} SET v = id; DELETE FROM {t} WHERE id = 3" for t in tables))

    last = transfer("sync", "job", "--json").json["feed"]["last_round"]

    assert last["compared"] == {}
    everything = " UNION ALL ".join(f"SELECT '{t}', id, v FROM {t}" for t in tables)
    assert sorted(target.run(everything)) == sorted(postgres.run(everything))
