BEGIN TRANSACTION;
CREATE TABLE _shardferry_progress (
  workflow TEXT NOT NULL, source_shard TEXT NOT NULL, table_name TEXT NOT NULL, format INTEGER NOT NULL,
  state TEXT NOT NULL, PRIMARY KEY (workflow, source_shard, table_name)
);
INSERT INTO "_shardferry_progress" VALUES('local','-','notes',1,'{"phase": "live", "table": {"name": "notes", "columns": [{"name": "id", "type": "integer", "nullable": false, "charset": null, "collation": null, "generated": false, "as_text": false, "is_coded": true}, {"name": "body", "type": "text", "nullable": true, "charset": null, "collation": null, "generated": false, "as_text": false, "is_coded": true}], "key": ["id"], "definition": "CREATE TABLE notes (id INTEGER PRIMARY KEY, body TEXT)", "foreign_keys": [], "unique_columns": ["id"], "notes": "[]"}, "fingerprint": "901ae9a83e94e0ef", "generation": 0, "clock": 1798194054.7988951, "position": null, "horizon": null, "cursor": null, "is_recopy": false, "scanned": 1, "rows": 1, "bytes": 2}');
CREATE TABLE _shardferry_tables (
  table_name TEXT NOT NULL PRIMARY KEY, workflow TEXT NOT NULL, format INTEGER NOT NULL, record TEXT NOT NULL
);
INSERT INTO "_shardferry_tables" VALUES('notes','local',1,'{"workflow": "local", "placement": "from - (file) to -", "statements": ["CREATE TABLE notes (id INTEGER PRIMARY KEY, body TEXT)"]}');
CREATE TABLE notes (id INTEGER PRIMARY KEY, body TEXT);
INSERT INTO "notes" VALUES(1,'a');
COMMIT;
