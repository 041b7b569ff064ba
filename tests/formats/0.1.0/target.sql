BEGIN TRANSACTION;
CREATE TABLE _transfer_chunks (
        run VARCHAR(32) NOT NULL, table_number INTEGER NOT NULL, chunk INTEGER NOT NULL,
        epoch INTEGER NOT NULL, row_count BIGINT NOT NULL, row_checksum BIGINT NOT NULL,
        byte_count BIGINT NOT NULL, target_transaction VARCHAR(64),
        rejects BIGINT NOT NULL, replacements BIGINT NOT NULL,
        PRIMARY KEY (run, table_number, chunk));
INSERT INTO "_transfer_chunks" VALUES('e5c0e084c1e747c2b12a8fc860bf863f',0,0,1,4,0,127,NULL,0,0);
INSERT INTO "_transfer_chunks" VALUES('e5c0e084c1e747c2b12a8fc860bf863f',0,1,1,4,0,127,NULL,0,0);
CREATE TABLE _transfer_runs (
        run VARCHAR(32) NOT NULL PRIMARY KEY, job VARCHAR(512) NOT NULL, format INTEGER NOT NULL,
        epoch INTEGER NOT NULL, holder VARCHAR(32) NOT NULL, phase VARCHAR(16) NOT NULL,
        selection TEXT NOT NULL, evidence TEXT NOT NULL);
INSERT INTO "_transfer_runs" VALUES('e5c0e084c1e747c2b12a8fc860bf863f','job',1,1,'6d4704b581214513a3dad84c009cd8cc','load','{"tables":[],"exclude":[],"locking":"snapshot","staged":false,"snake_case":false,"mappings":{},"sections":[]}','{"view":"3847a21c471d4102b6dc78636b661260","identity":"{folder}/source.sqlite","tables":[{"name":{"schema":"main","name":"dense","in_default_schema":true,"is_view":false},"shape":["id INTEGER","n INTEGER","note varchar(40)"],"key":["id"],"layout":"","updated":null}],"position":null,"transaction":null,"started":null,"left_behind":[]}');
CREATE TABLE _transfer_tables (
        run VARCHAR(32) NOT NULL, table_number INTEGER NOT NULL, table_plan TEXT NOT NULL,
        repaired_rows BIGINT NOT NULL, repaired_checksum BIGINT NOT NULL,
        repaired_rejects BIGINT NOT NULL, repaired_replacements BIGINT NOT NULL,
        PRIMARY KEY (run, table_number));
INSERT INTO "_transfer_tables" VALUES('e5c0e084c1e747c2b12a8fc860bf863f',0,'{"number":0,"source":{"name":{"schema":"main","name":"dense","in_default_schema":true,"is_view":false},"columns":[{"name":"id","type":{"kind":"integer","size":64,"scale":null,"unsigned":false},"declared":"INTEGER","nullable":false,"native":null,"parts":null,"definitions":[],"generated":null,"odd":false,"extreme":false,"expression":null,"keyed":false},{"name":"n","type":{"kind":"integer","size":64,"scale":null,"unsigned":false},"declared":"INTEGER","nullable":true,"native":null,"parts":null,"definitions":[],"generated":null,"odd":false,"extreme":false,"expression":null,"keyed":false},{"name":"note","type":{"kind":"text","size":null,"scale":null,"unsigned":false},"declared":"varchar(40)","nullable":true,"native":null,"parts":null,"definitions":[],"generated":null,"odd":false,"extreme":false,"expression":null,"keyed":false}],"key":["id"],"where":null,"structure":{"indexes":[],"foreign_keys":[],"checks":[],"defaults":[],"counters":[],"comments":[],"left_behind":[]}},"fit":{"shaped":{"name":{"schema":"main","name":"dense","in_default_schema":true,"is_view":false},"columns":[{"name":"id","type":{"kind":"integer","size":64,"scale":null,"unsigned":false},"declared":"INTEGER","nullable":false,"native":null,"parts":null,"definitions":[],"generated":null,"odd":false,"extreme":false,"expression":null,"keyed":false},{"name":"n","type":{"kind":"integer","size":64,"scale":null,"unsigned":false},"declared":"INTEGER","nullable":true,"native":null,"parts":null,"definitions":[],"generated":null,"odd":false,"extreme":false,"expression":null,"keyed":false},{"name":"note","type":{"kind":"text","size":null,"scale":null,"unsigned":false},"declared":"varchar(40)","nullable":true,"native":null,"parts":null,"definitions":[],"generated":null,"odd":false,"extreme":false,"expression":null,"keyed":false}],"key":["id"],"where":null,"structure":{"indexes":[],"foreign_keys":[],"checks":[],"defaults":[],"counters":[],"comments":[],"left_behind":[]}},"inputs":[],"fetched":[{"kind":"integer","size":64,"scale":null,"unsigned":false},{"kind":"integer","size":64,"scale":null,"unsigned":false},{"kind":"text","size":null,"scale":null,"unsigned":false}],"carried":[{"kind":"integer","size":64,"scale":null,"unsigned":false},{"kind":"integer","size":64,"scale":null,"unsigned":false},{"kind":"text","size":null,"scale":null,"unsigned":false}],"target":{"name":{"schema":"main","name":"dense","in_default_schema":true,"is_view":false},"columns":[{"name":"id","type":{"kind":"integer","size":64,"scale":null,"unsigned":false},"declared":"INTEGER","nullable":false,"native":"INTEGER","parts":null,"definitions":[],"generated":null,"odd":false,"extreme":false,"expression":null,"keyed":false},{"name":"n","type":{"kind":"integer","size":64,"scale":null,"unsigned":false},"declared":"INTEGER","nullable":true,"native":"INTEGER","parts":null,"definitions":[],"generated":null,"odd":false,"extreme":false,"expression":null,"keyed":false},{"name":"note","type":{"kind":"text","size":null,"scale":null,"unsigned":false},"declared":"TEXT","nullable":true,"native":"TEXT","parts":null,"definitions":[],"generated":null,"odd":false,"extreme":false,"expression":null,"keyed":false}],"key":["id"],"where":null,"structure":{"indexes":[{"name":"dense_n","columns":["n"],"unique":false,"constraint":false,"plain":true,"descending":[],"native":"(n)"}],"foreign_keys":[],"checks":[],"defaults":[],"counters":[{"column":"id","next":null,"step":1,"always":false,"native":null,"owned":false,"options":null}],"comments":[],"left_behind":[]}},"shape":["id INTEGER","n INTEGER","note TEXT"],"policy":{"replace":{},"set_aside":false},"raw":false},"split":{"by":[],"bounds":[["integer:5"],["integer:9"]]},"size":{"rows":12,"bytes":351},"created":true,"files":[],"blueprint":"f04d07319a68a3218204c72a6b1c64e43486c7a20c6600b67aa48e73cd4baab1","finished":false,"declined":[]}',0,0,0,0);
CREATE TABLE "dense" ("id" INTEGER NOT NULL PRIMARY KEY AUTOINCREMENT, "n" INTEGER, "note" TEXT);
INSERT INTO "dense" VALUES(1,1,'row 1');
INSERT INTO "dense" VALUES(2,2,'row 2');
INSERT INTO "dense" VALUES(3,3,'row 3');
INSERT INTO "dense" VALUES(4,4,'row 4');
INSERT INTO "dense" VALUES(5,5,'row 5');
INSERT INTO "dense" VALUES(6,6,'row 6');
INSERT INTO "dense" VALUES(7,0,'row 7');
INSERT INTO "dense" VALUES(8,1,'row 8');
DELETE FROM "sqlite_sequence";
INSERT INTO "sqlite_sequence" VALUES('dense',8);
COMMIT;
