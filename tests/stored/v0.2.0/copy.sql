BEGIN TRANSACTION;
CREATE TABLE _shardferry_progress (
  workflow TEXT NOT NULL, source_shard TEXT NOT NULL, table_name TEXT NOT NULL, format INTEGER NOT NULL,
  state TEXT NOT NULL, PRIMARY KEY (workflow, source_shard, table_name)
);
INSERT INTO "_shardferry_progress" VALUES('local','-','notes',2,'{"phase": "live", "table": {"name": "notes", "columns": [{"name": "id", "type": "integer", "nullable": false, "charset": null, "collation": null, "generated": false, "as_text": false, "is_coded": true}, {"name": "body", "type": "text", "nullable": true, "charset": null, "collation": null, "generated": false, "as_text": false, "is_coded": true}], "key": ["id"], "definition": "CREATE TABLE notes (id INTEGER PRIMARY KEY, body TEXT)", "foreign_keys": [], "unique_columns": ["id"], "notes": "[]"}, "fingerprint": "901ae9a83e94e0ef", "generation": 0, "clock": 1798792559.504333, "position": null, "horizon": null, "cursor": null, "is_recopy": false, "scanned": 1, "rows": 1, "bytes": 2, "mark": ["f6062bfe752842b4b30b538f844c8cf5", "33b8dcc8388b5803"]}');
CREATE TABLE _shardferry_tables (
  table_name TEXT NOT NULL PRIMARY KEY, workflow TEXT NOT NULL, format INTEGER NOT NULL, record TEXT NOT NULL
);
INSERT INTO "_shardferry_tables" VALUES('notes','local',2,'{"workflow": "local", "placement": "from - (file) to -", "statements": ["CREATE TABLE notes (id INTEGER PRIMARY KEY, body TEXT)"]}');
CREATE TABLE _shardferry_writes (table_name TEXT NOT NULL PRIMARY KEY, state TEXT NOT NULL);
INSERT INTO "_shardferry_writes" VALUES('notes','untouched');
CREATE TABLE notes (id INTEGER PRIMARY KEY, body TEXT);
INSERT INTO "notes" VALUES(1,'a');
CREATE TRIGGER `_shardferry_insert_notes` AFTER INSERT ON `notes` BEGIN UPDATE _shardferry_writes SET state = 'written' WHERE table_name = 'notes' AND state <> 'written'; END;
CREATE TRIGGER `_shardferry_update_notes` AFTER UPDATE ON `notes` BEGIN UPDATE _shardferry_writes SET state = 'written' WHERE table_name = 'notes' AND state <> 'written'; END;
CREATE TRIGGER `_shardferry_delete_notes` AFTER DELETE ON `notes` BEGIN UPDATE _shardferry_writes SET state = 'written' WHERE table_name = 'notes' AND state <> 'written'; END;
COMMIT;
