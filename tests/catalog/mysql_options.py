"""DDL with every column, key, index and table option in the manuals of MySQL and MariaDB."""

# Each is a column of its own. {} stands for its name, and `n`, `s` and `j` are other columns.
COLUMNS = r"""
    tinyint(1) NOT NULL DEFAULT 1
    smallint unsigned DEFAULT 65535 COMMENT 'it''s é, \\ (x)'
    mediumint DEFAULT -8
    int(6) unsigned zerofill DEFAULT 42
    bigint unsigned DEFAULT 18446744073709551615
    decimal(65,30) DEFAULT -1.5
    decimal(5,2) unsigned NOT NULL DEFAULT 1.10
    float(7,2) DEFAULT 1.25
    double DEFAULT 1e100
    bit(9) DEFAULT b'100000001'
    date DEFAULT '2020-02-29'
    date DEFAULT (curdate() - INTERVAL 0 DAY)
    time(3) DEFAULT '-100:00:00.125'
    year DEFAULT 2155
    datetime DEFAULT CURRENT_TIMESTAMP ON UPDATE CURRENT_TIMESTAMP
    datetime(3) NOT NULL DEFAULT CURRENT_TIMESTAMP(3)
    timestamp(6) NULL DEFAULT '2020-01-01 05:30:00.5'
    char(0) DEFAULT ''
    char(3) CHARACTER SET latin1 DEFAULT 'é€'
    national varchar(5) DEFAULT 'NULL'
    varchar(5) BINARY DEFAULT 'a?'
    varchar(5) DEFAULT '😀'
    varchar(9) CHARACTER SET utf16 DEFAULT 'a\0\n\\'''
    varchar(20) DEFAULT (concat('€', '😀', '''\\'))
    binary(3) DEFAULT x'00ff41'
    binary(3) DEFAULT 'a'
    varbinary(4) NOT NULL DEFAULT x'4100'
    varbinary(4) DEFAULT ''
    tinytext CHARACTER SET latin1
    text DEFAULT ('x€😀') COMMENT 'kept'
    mediumtext NOT NULL DEFAULT ('')
    blob DEFAULT (x'00ff')
    enum('a','it''s','é,') NOT NULL DEFAULT 'é,'
    set('a','b') DEFAULT 'a,b'
    json DEFAULT (json_array(1))
    point DEFAULT (point(1, 2))
    geometrycollection
    multipolygon
    int INVISIBLE DEFAULT 3
    int UNIQUE
    int CHECK ({} > 0)
    int DEFAULT (n + 1)
    int AS (n * 2) STORED COMMENT 'twice'
    decimal(5,1) AS (n * 1.075) VIRTUAL
    varchar(30) AS (concat(s, ' €')) STORED
    int AS (n * n) VIRTUAL"""
MYSQL_COLUMNS = r"""
    point SRID 4326
    geometry SRID 0 COMMENT 'flat'
    vector(3)
    int COLUMN_FORMAT FIXED
    int STORAGE DISK
    int NOT SECONDARY
    int SECONDARY_ENGINE_ATTRIBUTE '{{"a": 1}}'
    int CHECK ({} > 0) NOT ENFORCED
    int AS (n + 1) STORED NOT NULL
    varchar(30) AS (j->>'$.é') VIRTUAL
    varchar(9) CHECK ({} <> '😡€')
    varchar(30) AS (concat(s, '😀')) STORED
    varchar(9) DEFAULT (concat(_latin1 x'e9', 'a'))"""
MARIADB_COLUMNS = r"""
    uuid DEFAULT '123e4567-e89b-12d3-a456-426655440000'
    inet6 DEFAULT '::1'
    inet4
    text COMPRESSED
    varchar(99) COMPRESSED DEFAULT 'x'
    point REF_SYSTEM_ID=4326
    int AS (n + 1) PERSISTENT
    varchar(30) AS (json_value(j, '$.é')) VIRTUAL
    varchar(30) AS (concat(s, '😀')) STORED"""

KEYED = "id int NOT NULL, n int, s varchar(20), b text, p point NOT NULL DEFAULT (point(1, 1))"
INDEXES = """
    PRIMARY KEY (id DESC) COMMENT 'first'
    UNIQUE KEY both_ways (n, s)
    UNIQUE KEY part (s(5))
    KEY down (n DESC, id)
    KEY hashed (n) USING HASH
    KEY tree (s) USING BTREE COMMENT 'why'
    KEY blocks (id, n) KEY_BLOCK_SIZE = 8
    KEY `é x` (b(10))
    FULLTEXT KEY words (b)
    SPATIAL KEY near (p)
    CONSTRAINT calm CHECK (s <> '😡€' AND n < 10)"""
MYSQL_INDEXES = """
    KEY unseen (id, s) INVISIBLE
    KEY computed ((concat(s, '€')), n DESC)
    UNIQUE KEY lowered ((lower(s)))
    KEY several ((cast(json_extract(b, '$') AS unsigned ARRAY)))
    KEY attributed (n, id) SECONDARY_ENGINE_ATTRIBUTE '{}'
    FULLTEXT KEY grams (s) WITH PARSER ngram"""
MARIADB_INDEXES = """
    KEY unseen (id, s) IGNORED
    UNIQUE KEY whole (b)"""

ONE = "(id int NOT NULL PRIMARY KEY, n int DEFAULT 1)"
TABLES = [
    f"{ONE} COMMENT 'It''s; é' ROW_FORMAT=COMPACT STATS_PERSISTENT=1 STATS_AUTO_RECALC=0"
    " STATS_SAMPLE_PAGES=3 MIN_ROWS=1 MAX_ROWS=9 AVG_ROW_LENGTH=5 CHECKSUM=1 PACK_KEYS=1",
    f"{ONE} ROW_FORMAT=COMPRESSED KEY_BLOCK_SIZE=4",
    f"{ONE} ENGINE=MyISAM DELAY_KEY_WRITE=1",
    f"{ONE} PARTITION BY RANGE (id) (PARTITION a VALUES LESS THAN (5), PARTITION b VALUES LESS THAN (9))",
    "(id int PRIMARY KEY, `a``b, 'c` int DEFAULT 1 COMMENT '/* ? */', `DEFAULT (?` varchar(9) DEFAULT ')',"
    " `/* é` int AS (`a``b, 'c` + 1) STORED, KEY `k) ?` (`DEFAULT (?`, `/* é`),"
    " CONSTRAINT `CHECK ``` CHECK (`DEFAULT (?` <> '*/'))",
    "(id serial, s varchar(9) DEFAULT 'a', PRIMARY KEY (s(3), id)) AUTO_INCREMENT=50 CHARACTER SET latin1",
]
MYSQL_TABLES = [
    f"{ONE} TABLESPACE innodb_file_per_table AUTOEXTEND_SIZE=4M COMPRESSION='none'"
    " SECONDARY_ENGINE_ATTRIBUTE='{}'",
]
MARIADB_TABLES = [
    f"{ONE} WITH SYSTEM VERSIONING",
    f"{ONE} PAGE_COMPRESSED=1",
    "(id int NOT NULL, a date DEFAULT '2020-01-01', z date DEFAULT '2021-01-01',"
    " PERIOD FOR t (a, z), UNIQUE KEY apart (id, t WITHOUT OVERLAPS))",
]
ACTIONS = ("", "RESTRICT", "CASCADE", "SET NULL", "NO ACTION")


def lines(*texts):
    return [line.strip() for text in texts for line in text.strip().splitlines()]


def statements(mysql):
    """Every table gets one row."""
    own = MARIADB_COLUMNS if mysql else MYSQL_COLUMNS
    columns = [f"c{i} {each.format(f'c{i}')}" for i, each in enumerate(lines(COLUMNS, own))]
    base = "id int PRIMARY KEY, n int DEFAULT 3, s varchar(9) DEFAULT 'a', j json"
    yield f"CREATE TABLE every_column ({base}, {', '.join(columns)})"
    yield """INSERT INTO every_column (id, j) VALUES (1, '{"é": "x"}')"""
    indexes = lines(INDEXES, MARIADB_INDEXES if mysql else MYSQL_INDEXES)
    yield f"CREATE TABLE every_index ({KEYED}, {', '.join(indexes)})"
    yield "INSERT INTO every_index (id, n, s, b) VALUES (1, 1, 'a', '[1]')"
    for number, table in enumerate([*TABLES, *(MARIADB_TABLES if mysql else MYSQL_TABLES)]):
        yield f"CREATE TABLE t{number} {table}"
        yield f"INSERT INTO t{number} (id) VALUES (1)"
    links = (
        f"p{i} int, CONSTRAINT link{i} FOREIGN KEY (p{i}) REFERENCES t0 (id)"
        + (f" ON DELETE {action} ON UPDATE {action}" if action else "")
        for i, action in enumerate(ACTIONS)
    )
    # One index has the name of another table's, and one that of a foreign key.
    yield f"CREATE TABLE every_link ({', '.join(links)}, KEY down (p0, p1), UNIQUE link2 (p2))"
    yield "INSERT INTO every_link VALUES (1, 1, 1, 1, 1)"
    yield "CREATE VIEW a_view AS SELECT id FROM t0"
    yield "CREATE PROCEDURE a_procedure() SELECT 1"
    yield "CREATE EVENT an_event ON SCHEDULE EVERY 1 DAY DISABLE DO SELECT 1"
    yield "CREATE TRIGGER a_trigger BEFORE UPDATE ON t0 FOR EACH ROW SET NEW.n = 2"
    if mysql:
        yield "CREATE SEQUENCE a_sequence"
