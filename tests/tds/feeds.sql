-- What Change Tracking and CDC keep. Triggers note each change under its transaction's ID.
CREATE TABLE sys.change_tracking_tables (
    object_id int PRIMARY KEY REFERENCES sys.objects ON DELETE CASCADE, begin_version bigint,
    min_valid_version bigint);
CREATE TABLE sys.tracking (is_on bool, first_version bigint);
INSERT INTO sys.tracking VALUES (false, 0);
CREATE SEQUENCE sys.steps;
CREATE SEQUENCE sys.lsns START 100 INCREMENT 8;

CREATE FUNCTION sys.ticks() RETURNS numeric
RETURN (extract(epoch FROM clock_timestamp()) + 62135596800) * 1e7;
CREATE FUNCTION sys.lsn(block bigint) RETURNS bytea IMMUTABLE
RETURN int4send(37) || int4send(block::int) || int2send(1::int2);

CREATE TABLE sys.commits (
    xid bigint PRIMARY KEY, tracked bool, version bigint, lsn bigint, at numeric,
    cleaned bool DEFAULT false);
CREATE VIEW sys.dm_tran_commit_table AS
    SELECT version AS commit_ts, at AS commit_time FROM sys.commits WHERE tracked AND NOT cleaned;
CREATE FUNCTION sys.version() RETURNS bigint STABLE
RETURN (SELECT greatest(first_version, (SELECT max(version) FROM sys.commits))
        FROM sys.tracking WHERE is_on);

CREATE FUNCTION sys.writing(is_tracked bool) RETURNS bigint LANGUAGE sql AS $$
    INSERT INTO sys.commits VALUES (txid_current(), is_tracked)
    ON CONFLICT (xid) DO UPDATE SET tracked = commits.tracked OR is_tracked RETURNING xid $$;

-- A version and an LSN are given at commit, in the order in which commits become visible.
CREATE FUNCTION sys.committing() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    PERFORM pg_advisory_xact_lock(0);
    UPDATE sys.commits SET version = CASE WHEN tracked THEN sys.version() + 1 END,
        lsn = nextval('sys.lsns'), at = sys.ticks() WHERE xid = NEW.xid;
    RETURN NULL;
END $$;
CREATE CONSTRAINT TRIGGER committing AFTER INSERT ON sys.commits INITIALLY DEFERRED
    FOR EACH ROW EXECUTE FUNCTION sys.committing();
