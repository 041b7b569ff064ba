BEGIN TRANSACTION;
CREATE TABLE alembic_version (
	version_num VARCHAR(32) NOT NULL, 
	CONSTRAINT alembic_version_pkc PRIMARY KEY (version_num)
);
INSERT INTO "alembic_version" VALUES('0001');
CREATE TABLE attempts (
	id INTEGER NOT NULL, 
	run TEXT NOT NULL, 
	number INTEGER NOT NULL, 
	command TEXT NOT NULL, 
	runner TEXT NOT NULL, 
	epoch INTEGER, 
	source_transaction TEXT, 
	started_at DATETIME NOT NULL, 
	ended_at DATETIME, 
	state TEXT NOT NULL, 
	error TEXT, 
	PRIMARY KEY (id), 
	UNIQUE (run, number), 
	FOREIGN KEY(run) REFERENCES runs (id) ON DELETE CASCADE
);
INSERT INTO "attempts" VALUES(1,'e5c0e084c1e747c2b12a8fc860bf863f',1,'start','process 17186 on localhost',1,NULL,'2026-12-31 08:20:04.473195',NULL,'running',NULL);
CREATE TABLE chunks (
	run TEXT NOT NULL, 
	table_number INTEGER NOT NULL, 
	number INTEGER NOT NULL, 
	epoch INTEGER NOT NULL, 
	low JSON, 
	high JSON, 
	rows BIGINT NOT NULL, 
	bytes BIGINT NOT NULL, 
	seconds FLOAT NOT NULL, 
	target_transaction TEXT, 
	recorded_at DATETIME NOT NULL, 
	PRIMARY KEY (run, table_number, number), 
	FOREIGN KEY(run) REFERENCES runs (id) ON DELETE CASCADE
);
INSERT INTO "chunks" VALUES('e5c0e084c1e747c2b12a8fc860bf863f',0,0,1,'null','["integer:5"]',4,127,6.73577999987173825502e-03,NULL,'2026-12-31 08:20:04.530064');
CREATE TABLE events (
	id INTEGER NOT NULL, 
	job TEXT NOT NULL, 
	kind TEXT NOT NULL, 
	detail JSON NOT NULL, 
	at DATETIME NOT NULL, 
	PRIMARY KEY (id), 
	FOREIGN KEY(job) REFERENCES jobs (name) ON DELETE CASCADE
);
CREATE TABLE jobs (
	name TEXT NOT NULL, 
	created_at DATETIME NOT NULL, 
	PRIMARY KEY (name)
);
INSERT INTO "jobs" VALUES('job','2026-12-31 08:20:04.430325');
CREATE TABLE phases (
	id INTEGER NOT NULL, 
	attempt INTEGER NOT NULL, 
	name TEXT NOT NULL, 
	started_at DATETIME NOT NULL, 
	ended_at DATETIME, 
	PRIMARY KEY (id), 
	FOREIGN KEY(attempt) REFERENCES attempts (id) ON DELETE CASCADE
);
INSERT INTO "phases" VALUES(1,1,'plan','2026-12-31 08:20:04.483899','2026-12-31 08:20:04.497166');
INSERT INTO "phases" VALUES(2,1,'prepare','2026-12-31 08:20:04.497404','2026-12-31 08:20:04.516093');
INSERT INTO "phases" VALUES(3,1,'load','2026-12-31 08:20:04.516291',NULL);
CREATE TABLE repairs (
	attempt INTEGER NOT NULL, 
	table_number INTEGER NOT NULL, 
	missing BIGINT NOT NULL, 
	extra BIGINT NOT NULL, 
	different BIGINT NOT NULL, 
	PRIMARY KEY (attempt, table_number), 
	FOREIGN KEY(attempt) REFERENCES attempts (id) ON DELETE CASCADE
);
CREATE TABLE requests (
	id INTEGER NOT NULL, 
	job TEXT NOT NULL, 
	action TEXT NOT NULL, 
	at DATETIME NOT NULL, 
	PRIMARY KEY (id), 
	FOREIGN KEY(job) REFERENCES jobs (name) ON DELETE CASCADE
);
CREATE TABLE run_tables (
	run TEXT NOT NULL, 
	number INTEGER NOT NULL, 
	name TEXT NOT NULL, 
	chunks INTEGER NOT NULL, 
	estimated_rows BIGINT NOT NULL, 
	repaired_rows BIGINT NOT NULL, 
	rejected BIGINT NOT NULL, 
	replaced BIGINT NOT NULL, 
	notes JSON NOT NULL, 
	left_behind JSON NOT NULL, 
	PRIMARY KEY (run, number), 
	FOREIGN KEY(run) REFERENCES runs (id) ON DELETE CASCADE
);
INSERT INTO "run_tables" VALUES('e5c0e084c1e747c2b12a8fc860bf863f',0,'dense',3,12,0,0,0,'[]','[]');
CREATE TABLE runs (
	id TEXT NOT NULL, 
	job TEXT NOT NULL, 
	number INTEGER NOT NULL, 
	definition JSON NOT NULL, 
	source TEXT NOT NULL, 
	target TEXT NOT NULL, 
	state TEXT NOT NULL, 
	phase TEXT NOT NULL, 
	started_at DATETIME NOT NULL, 
	left_behind JSON NOT NULL, 
	PRIMARY KEY (id), 
	UNIQUE (job, number), 
	FOREIGN KEY(job) REFERENCES jobs (name) ON DELETE CASCADE
);
INSERT INTO "runs" VALUES('e5c0e084c1e747c2b12a8fc860bf863f','job',1,'{"settings": {"name": "job", "from": "source.sqlite", "to": "target.sqlite", "workers": 1, "chunk_rows": 4}, "flags": ["chunk_rows", "from", "name", "to", "workers"], "file": null, "folders": {"from": "{folder}", "to": "{folder}"}}','sqlite:///{folder}/source.sqlite','sqlite:///{folder}/target.sqlite','running','load','2026-12-31 08:20:04.431084','[]');
CREATE INDEX ix_phases_attempt ON phases (attempt);
CREATE INDEX ix_requests_job ON requests (job);
CREATE INDEX ix_events_job ON events (job);
COMMIT;
