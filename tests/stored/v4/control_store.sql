BEGIN TRANSACTION;
CREATE TABLE blocks (
	workflow TEXT NOT NULL, 
	kind TEXT NOT NULL, 
	table_name TEXT NOT NULL, 
	generation BIGINT NOT NULL, 
	reason TEXT NOT NULL, 
	PRIMARY KEY (workflow, kind, table_name)
);
CREATE TABLE cutovers (
	workflow TEXT NOT NULL, 
	cutover JSON NOT NULL, 
	PRIMARY KEY (workflow)
);
CREATE TABLE filter_overrides (
	workflow TEXT NOT NULL, 
	table_name TEXT NOT NULL, 
	kind TEXT NOT NULL, 
	conditions JSON NOT NULL, 
	replaces JSON NOT NULL, 
	PRIMARY KEY (workflow, table_name, kind)
);
CREATE TABLE foreign_key_scans (
	workflow TEXT NOT NULL, 
	scan_id TEXT NOT NULL, 
	scan JSON NOT NULL, 
	PRIMARY KEY (workflow, scan_id)
);
CREATE TABLE journal (
	workflow TEXT NOT NULL, 
	scope TEXT NOT NULL, 
	kind TEXT NOT NULL, 
	name TEXT NOT NULL, 
	value JSON NOT NULL, 
	PRIMARY KEY (workflow, scope, kind, name)
);
CREATE TABLE lake_claims (
	workflow TEXT NOT NULL, 
	source_shard TEXT NOT NULL, 
	table_name TEXT NOT NULL, 
	token TEXT, 
	last_version BIGINT, 
	PRIMARY KEY (workflow, source_shard, table_name)
);
INSERT INTO "lake_claims" VALUES('export','-','orders','cd6c5217939d45be988a8abbf40752ed',2);
CREATE TABLE lake_columns (
	workflow TEXT NOT NULL, 
	table_name TEXT NOT NULL, 
	state JSON NOT NULL, 
	PRIMARY KEY (workflow, table_name)
);
INSERT INTO "lake_columns" VALUES('export','orders','{"present": {"id": "", "total": "", "note": ""}, "removals": null, "needed_by": []}');
CREATE TABLE lake_leases (
	token TEXT NOT NULL, 
	expires_at DOUBLE NOT NULL, 
	host TEXT NOT NULL, 
	pid INTEGER NOT NULL, 
	PRIMARY KEY (token)
);
CREATE TABLE lake_progress (
	workflow TEXT NOT NULL, 
	source_shard TEXT NOT NULL, 
	table_name TEXT NOT NULL, 
	version BIGINT NOT NULL, 
	record JSON NOT NULL, 
	PRIMARY KEY (workflow, source_shard, table_name, version)
);
INSERT INTO "lake_progress" VALUES('export','-','orders',2,'{"progress": {"phase": "live", "table": {"name": "orders", "columns": [{"name": "id", "type": "bigint", "nullable": false, "charset": null, "collation": null, "generated": false, "as_text": false, "is_coded": false}, {"name": "total", "type": "decimal(8,2)", "nullable": true, "charset": null, "collation": null, "generated": false, "as_text": false, "is_coded": false}, {"name": "note", "type": "varchar(20)", "nullable": true, "charset": "utf8mb4", "collation": "utf8mb4_0900_ai_ci", "generated": false, "as_text": false, "is_coded": false}], "key": ["id"], "definition": "CREATE TABLE `orders` (\n  `id` bigint NOT NULL,\n  `total` decimal(8,2) DEFAULT NULL,\n  `note` varchar(20) DEFAULT NULL,\n  PRIMARY KEY (`id`),\n  KEY `total` (`total`)\n) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_0900_ai_ci", "foreign_keys": [], "unique_columns": [], "notes": "[{\"schema\": \"stored_old\", \"table\": \"orders\", \"names\": [\"id\", \"total\", \"note\"], \"columns\": [{\"name\": \"id\", \"type\": \"bigint\", \"nullable\": false, \"charset\": null, \"collation\": null, \"generated\": false, \"as_text\": false, \"is_coded\": false}], \"epochs\": [[null, 3, [0], [null], []]], \"actions\": [\"insert\", \"update\", \"delete\"], \"child_columns\": [], \"sets_null\": false, \"until\": null, \"is_versioned\": false}]"}, "fingerprint": "807b89db898832fa", "generation": 0, "clock": 1798784557.508024, "position": "{\"gtids\": \"b29925c4-05ab-11f2-9a2a-02fc00000001:1-56\", \"server\": \"b29925c4-05ab-11f2-9a2a-02fc00000001\", \"file\": \"binlog.000001\", \"offset\": 105846, \"blind_to_xa\": false}", "horizon": "b29925c4-05ab-11f2-9a2a-02fc00000001:1-56 [[\"b29925c4-05ab-11f2-9a2a-02fc00000001\", 56, 0], 1798784559408401, \"b29925c4-05ab-11f2-9a2a-02fc00000001\", \"binlog.000001\", 105516]", "cursor": null, "is_recopy": false, "scanned": 4, "rows": 4, "bytes": 29}, "identity": "c23389cc-ae8e-41ce-a147-1e11aafa4129", "staging": null, "is_mixed": true, "abandoned": [], "nulled": 0, "changed_at": 1798784562.9137232, "files": "598f1ff8197759c390ca044adc965914", "staged_files": null, "damage": null}');
CREATE TABLE lake_staged (
	workflow TEXT NOT NULL, 
	source_shard TEXT NOT NULL, 
	table_name TEXT NOT NULL, 
	path TEXT NOT NULL, 
	file JSON NOT NULL, 
	PRIMARY KEY (workflow, source_shard, table_name, path)
);
CREATE TABLE moves (
	workflow TEXT NOT NULL, 
	move_id TEXT NOT NULL, 
	target TEXT NOT NULL, 
	PRIMARY KEY (workflow)
);
INSERT INTO "moves" VALUES('move','621e9de171684d01940a03ad60c809dc','a0477f651248b9a6');
INSERT INTO "moves" VALUES('local','38f82b52003f46c3b2e4a144e32fbf17','a1434d30cee1f0d1');
INSERT INTO "moves" VALUES('export','12cd9b2adb064d4ea07e30f9664a5762','cfc0d0c8e92a764a');
CREATE TABLE object_status (
	workflow TEXT NOT NULL, 
	target_shard TEXT NOT NULL, 
	statuses JSON NOT NULL, 
	PRIMARY KEY (workflow, target_shard)
);
CREATE TABLE routes (
	start_key BLOB NOT NULL, 
	end_key BLOB NOT NULL, 
	config TEXT NOT NULL, 
	PRIMARY KEY (start_key), 
	CHECK (start_key < end_key)
)
 WITHOUT ROWID

;
INSERT INTO "routes" VALUES(X'6D6F7665000161646465640001',X'6D6F7665000161646465640002','{"keyspace": "old", "shard": "-"}');
INSERT INTO "routes" VALUES(X'6D6F766500016576656E74730001',X'6D6F766500016576656E74730002','{"keyspace": "old", "shard": "-"}');
INSERT INTO "routes" VALUES(X'6D6F766500016F72646572730001',X'6D6F766500016F72646572730002','{"keyspace": "old", "shard": "-"}');
CREATE TABLE shardferry_version (version_num VARCHAR(32) NOT NULL, CONSTRAINT shardferry_version_pkc PRIMARY KEY (version_num));
INSERT INTO "shardferry_version" VALUES('4');
CREATE TABLE source_tables (
	workflow TEXT NOT NULL, 
	table_name TEXT NOT NULL, 
	facts JSON NOT NULL, 
	PRIMARY KEY (workflow, table_name)
);
INSERT INTO "source_tables" VALUES('move','added','{"name": "added", "columns": [{"name": "id", "type": "int", "nullable": false, "charset": null, "collation": null, "generated": false, "as_text": false, "is_coded": false}], "rows": 2, "bytes": 16384, "left_out": null, "is_doubtful": false, "is_object": false, "dropped": false, "missing_on": [], "differences": [], "target_types": {}, "refused_filters": {}, "foreign_keys": [], "unique_indexes": [{"name": null, "parts": ["id"]}]}');
INSERT INTO "source_tables" VALUES('move','events','{"name": "events", "columns": [{"name": "id", "type": "int", "nullable": false, "charset": null, "collation": null, "generated": false, "as_text": false, "is_coded": false}, {"name": "kind", "type": "varchar(9)", "nullable": true, "charset": "utf8mb4", "collation": "utf8mb4_0900_ai_ci", "generated": false, "as_text": false, "is_coded": false}], "rows": 300, "bytes": 16384, "left_out": null, "is_doubtful": false, "is_object": false, "dropped": false, "missing_on": [], "differences": [], "target_types": {}, "refused_filters": {}, "foreign_keys": [], "unique_indexes": [{"name": null, "parts": ["id"]}]}');
INSERT INTO "source_tables" VALUES('move','orders','{"name": "orders", "columns": [{"name": "id", "type": "bigint", "nullable": false, "charset": null, "collation": null, "generated": false, "as_text": false, "is_coded": false}, {"name": "total", "type": "decimal(8,2)", "nullable": true, "charset": null, "collation": null, "generated": false, "as_text": false, "is_coded": false}, {"name": "note", "type": "varchar(20)", "nullable": true, "charset": "utf8mb4", "collation": "utf8mb4_0900_ai_ci", "generated": false, "as_text": false, "is_coded": false}], "rows": 4, "bytes": 16384, "left_out": null, "is_doubtful": false, "is_object": false, "dropped": false, "missing_on": [], "differences": [], "target_types": {}, "refused_filters": {}, "foreign_keys": [], "unique_indexes": [{"name": null, "parts": ["id"]}]}');
INSERT INTO "source_tables" VALUES('local','notes','{"name": "notes", "columns": [{"name": "id", "type": "integer", "nullable": false, "charset": null, "collation": null, "generated": false, "as_text": false, "is_coded": true}, {"name": "body", "type": "text", "nullable": true, "charset": null, "collation": null, "generated": false, "as_text": false, "is_coded": true}], "rows": 1, "bytes": 0, "left_out": null, "is_doubtful": false, "is_object": false, "dropped": false, "missing_on": [], "differences": [], "target_types": {}, "refused_filters": {}, "foreign_keys": [], "unique_indexes": []}');
INSERT INTO "source_tables" VALUES('export','events','{"name": "events", "columns": [{"name": "id", "type": "int", "nullable": false, "charset": null, "collation": null, "generated": false, "as_text": false, "is_coded": false}, {"name": "kind", "type": "varchar(9)", "nullable": true, "charset": "utf8mb4", "collation": "utf8mb4_0900_ai_ci", "generated": false, "as_text": false, "is_coded": false}], "rows": 300, "bytes": 16384, "left_out": null, "is_doubtful": false, "is_object": false, "dropped": false, "missing_on": [], "differences": [], "target_types": {}, "refused_filters": {}, "foreign_keys": [], "unique_indexes": []}');
INSERT INTO "source_tables" VALUES('export','added','{"name": "added", "columns": [{"name": "id", "type": "int", "nullable": false, "charset": null, "collation": null, "generated": false, "as_text": false, "is_coded": false}], "rows": 2, "bytes": 16384, "left_out": null, "is_doubtful": false, "is_object": false, "dropped": false, "missing_on": [], "differences": [], "target_types": {}, "refused_filters": {}, "foreign_keys": [], "unique_indexes": []}');
INSERT INTO "source_tables" VALUES('export','orders','{"name": "orders", "columns": [{"name": "id", "type": "bigint", "nullable": false, "charset": null, "collation": null, "generated": false, "as_text": false, "is_coded": false}, {"name": "total", "type": "decimal(8,2)", "nullable": true, "charset": null, "collation": null, "generated": false, "as_text": false, "is_coded": false}, {"name": "note", "type": "varchar(20)", "nullable": true, "charset": "utf8mb4", "collation": "utf8mb4_0900_ai_ci", "generated": false, "as_text": false, "is_coded": false}], "rows": 4, "bytes": 16384, "left_out": null, "is_doubtful": false, "is_object": false, "dropped": false, "missing_on": [], "differences": [], "target_types": {}, "refused_filters": {}, "foreign_keys": [], "unique_indexes": []}');
CREATE TABLE span_budgets (
	start_key BLOB NOT NULL, 
	end_key BLOB NOT NULL, 
	debt_rows DOUBLE NOT NULL, 
	rate DOUBLE NOT NULL, 
	taken_at DOUBLE NOT NULL, 
	PRIMARY KEY (start_key, end_key)
)
 WITHOUT ROWID

;
INSERT INTO "span_budgets" VALUES(X'6D6F766500016576656E74730001',X'6D6F766500016576656E74730002',9.0,50.0,1.79878458385814142227e+09);
CREATE TABLE span_configurations (
	start_key BLOB NOT NULL, 
	end_key BLOB NOT NULL, 
	config TEXT NOT NULL, 
	PRIMARY KEY (start_key), 
	CHECK (start_key < end_key)
)
 WITHOUT ROWID

;
INSERT INTO "span_configurations" VALUES(X'6578706F727400016F72646572730001',X'6578706F727400016F72646572730002','{"paused":false,"max_rows_per_second":null,"chunk_bytes":16777216,"priority":0,"max_replica_lag_seconds":null,"max_threads_running":null}');
INSERT INTO "span_configurations" VALUES(X'6C6F63616C00016E6F7465730001',X'6C6F63616C00016E6F7465730002','{"paused":false,"max_rows_per_second":null,"chunk_bytes":4194304,"priority":0,"max_replica_lag_seconds":null,"max_threads_running":null}');
INSERT INTO "span_configurations" VALUES(X'6D6F7665000161646465640001',X'6D6F7665000161646465640002','{"paused":false,"max_rows_per_second":null,"chunk_bytes":4194304,"priority":0,"max_replica_lag_seconds":null,"max_threads_running":null}');
INSERT INTO "span_configurations" VALUES(X'6D6F766500016576656E74730001',X'6D6F766500016576656E74730002','{"paused":false,"max_rows_per_second":null,"chunk_bytes":500,"priority":0,"max_replica_lag_seconds":null,"max_threads_running":null}');
INSERT INTO "span_configurations" VALUES(X'6D6F766500016F72646572730001',X'6D6F766500016F72646572730002','{"paused":false,"max_rows_per_second":null,"chunk_bytes":4194304,"priority":0,"max_replica_lag_seconds":null,"max_threads_running":null}');
CREATE TABLE span_overrides (
	workflow TEXT NOT NULL, 
	overrides JSON NOT NULL, 
	PRIMARY KEY (workflow)
);
INSERT INTO "span_overrides" VALUES('move','[["events", "-", {"chunk_bytes": 500}]]');
CREATE TABLE stream_status (
	workflow TEXT NOT NULL, 
	source_shard TEXT NOT NULL, 
	target_shard TEXT NOT NULL, 
	table_name TEXT NOT NULL, 
	status JSON NOT NULL, 
	PRIMARY KEY (workflow, source_shard, target_shard, table_name)
);
INSERT INTO "stream_status" VALUES('local','-','-','notes','{"table": "notes", "source": "-", "target": "-", "state": "live", "fingerprint": "901ae9a83e94e0ef", "generation": 0, "copy_began_at": 1798784557.2830324, "rows": 1, "bytes": 2, "scanned": 1, "expected_rows": 1, "position": null, "caught_up_at": null, "behind": false, "changed_at": null, "nulled": 0, "target_rows": null, "error": null, "error_version": "", "note": null}');
INSERT INTO "stream_status" VALUES('export','-','-','orders','{"table": "orders", "source": "-", "target": "-", "state": "live", "fingerprint": "807b89db898832fa", "generation": 0, "copy_began_at": 1798784557.508024, "rows": 4, "bytes": 29, "scanned": 4, "expected_rows": 4, "position": "b29925c4-05ab-11f2-9a2a-02fc00000001:1-56", "caught_up_at": 1798784562.66377, "behind": false, "changed_at": 1798784562.9137232, "nulled": 0, "target_rows": 4, "error": null, "error_version": "", "note": null}');
INSERT INTO "stream_status" VALUES('move','-','-80','added','{"table": "added", "source": "-", "target": "-80", "state": "live", "fingerprint": "a62bddfec63108a1", "generation": 0, "copy_began_at": 1798784557.888911, "rows": 1, "bytes": 1, "scanned": 2, "expected_rows": 2, "position": "b29925c4-05ab-11f2-9a2a-02fc00000001:1-58", "caught_up_at": 1798784563.0816545, "behind": false, "changed_at": null, "nulled": 0, "target_rows": null, "error": null, "error_version": "", "note": null}');
INSERT INTO "stream_status" VALUES('move','-','80-','added','{"table": "added", "source": "-", "target": "80-", "state": "live", "fingerprint": "a62bddfec63108a1", "generation": 0, "copy_began_at": 1798784557.888911, "rows": 1, "bytes": 1, "scanned": 2, "expected_rows": 2, "position": "b29925c4-05ab-11f2-9a2a-02fc00000001:1-58", "caught_up_at": 1798784563.0816545, "behind": false, "changed_at": null, "nulled": 0, "target_rows": null, "error": null, "error_version": "", "note": null}');
INSERT INTO "stream_status" VALUES('move','-','-80','orders','{"table": "orders", "source": "-", "target": "-80", "state": "live", "fingerprint": "33ffc51740beb757", "generation": 0, "copy_began_at": 1798784558.478439, "rows": 2, "bytes": 15, "scanned": 3, "expected_rows": 4, "position": "b29925c4-05ab-11f2-9a2a-02fc00000001:1-58", "caught_up_at": 1798784563.0816545, "behind": false, "changed_at": 1798784563.1789415, "nulled": 0, "target_rows": null, "error": null, "error_version": "", "note": null}');
INSERT INTO "stream_status" VALUES('move','-','80-','orders','{"table": "orders", "source": "-", "target": "80-", "state": "live", "fingerprint": "33ffc51740beb757", "generation": 0, "copy_began_at": 1798784558.478439, "rows": 1, "bytes": 9, "scanned": 3, "expected_rows": 4, "position": "b29925c4-05ab-11f2-9a2a-02fc00000001:1-58", "caught_up_at": 1798784563.0816545, "behind": false, "changed_at": 1798784563.1791058, "nulled": 0, "target_rows": null, "error": null, "error_version": "", "note": null}');
INSERT INTO "stream_status" VALUES('move','-','-80','events','{"table": "events", "source": "-", "target": "-80", "state": "copying", "fingerprint": "a62bddfec63108a1", "generation": 0, "copy_began_at": 1798784582.190778, "rows": 4, "bytes": 12, "scanned": 9, "expected_rows": 300, "position": "b29925c4-05ab-11f2-9a2a-02fc00000001:1-62", "caught_up_at": null, "behind": false, "changed_at": null, "nulled": 0, "target_rows": null, "error": null, "error_version": "", "note": null}');
INSERT INTO "stream_status" VALUES('move','-','80-','events','{"table": "events", "source": "-", "target": "80-", "state": "copying", "fingerprint": "a62bddfec63108a1", "generation": 0, "copy_began_at": 1798784582.190778, "rows": 5, "bytes": 15, "scanned": 9, "expected_rows": 300, "position": "b29925c4-05ab-11f2-9a2a-02fc00000001:1-62", "caught_up_at": null, "behind": false, "changed_at": null, "nulled": 0, "target_rows": null, "error": null, "error_version": "", "note": null}');
CREATE TABLE table_choices (
	workflow TEXT NOT NULL, 
	table_name TEXT NOT NULL, 
	wanted BOOLEAN, 
	generation BIGINT DEFAULT '0' NOT NULL, 
	PRIMARY KEY (workflow, table_name)
);
INSERT INTO "table_choices" VALUES('move','added',1,0);
INSERT INTO "table_choices" VALUES('move','events',1,0);
CREATE TABLE verifications (
	workflow TEXT NOT NULL, 
	table_name TEXT NOT NULL, 
	source_shard TEXT NOT NULL, 
	target_shard TEXT NOT NULL, 
	result JSON, 
	checkpoint JSON, 
	PRIMARY KEY (workflow, table_name, source_shard, target_shard)
);
INSERT INTO "verifications" VALUES('local','notes','-','-','{"copy": ["901ae9a83e94e0ef", 0, 1798784557.2830324], "failure": null, "at": 1798784568.372049, "bookmark": null, "rows": 1, "error": null, "keys_file": null, "exact_json": true, "counts": {"rows": 1, "missing": 0, "extra": 0, "changed": 0, "misplaced": 0, "left_out": 0, "hot": 0, "repaired": 0}, "samples": []}','null');
INSERT INTO "verifications" VALUES('move','added','-','-80','{"copy": ["a62bddfec63108a1", 0, 1798784557.888911], "failure": null, "at": 1798784570.2740405, "bookmark": "[\"b29925c4-05ab-11f2-9a2a-02fc00000001:1-60 [[\\\"b29925c4-05ab-11f2-9a2a-02fc00000001\\\", 60, 0], 1798784563178654, \\\"b29925c4-05ab-11f2-9a2a-02fc00000001\\\", \\\"binlog.000001\\\", 128383]\", \"51733/2027-01-01 06:22:37\", {\"added\": [\"51733/2027-01-01 06:22:38\", null, \"1071\"]}]", "rows": 1, "error": null, "keys_file": null, "exact_json": true, "counts": {"rows": 1, "missing": 0, "extra": 0, "changed": 0, "misplaced": 0, "left_out": 0, "hot": 0, "repaired": 0}, "samples": []}','null');
INSERT INTO "verifications" VALUES('move','added','-','80-','{"copy": ["a62bddfec63108a1", 0, 1798784557.888911], "failure": null, "at": 1798784570.2740517, "bookmark": "[\"b29925c4-05ab-11f2-9a2a-02fc00000001:1-60 [[\\\"b29925c4-05ab-11f2-9a2a-02fc00000001\\\", 60, 0], 1798784563178654, \\\"b29925c4-05ab-11f2-9a2a-02fc00000001\\\", \\\"binlog.000001\\\", 128383]\", \"51733/2027-01-01 06:22:37\", {\"added\": [\"51733/2027-01-01 06:22:38\", null, \"1072\"]}]", "rows": 1, "error": null, "keys_file": null, "exact_json": true, "counts": {"rows": 1, "missing": 0, "extra": 0, "changed": 0, "misplaced": 0, "left_out": 0, "hot": 0, "repaired": 0}, "samples": []}','null');
INSERT INTO "verifications" VALUES('move','orders','-','-80','{"copy": ["33ffc51740beb757", 0, 1798784558.478439], "failure": null, "at": 1798784570.362356, "bookmark": "[\"b29925c4-05ab-11f2-9a2a-02fc00000001:1-60 [[\\\"b29925c4-05ab-11f2-9a2a-02fc00000001\\\", 60, 0], 1798784563178654, \\\"b29925c4-05ab-11f2-9a2a-02fc00000001\\\", \\\"binlog.000001\\\", 128383]\", \"51733/2027-01-01 06:22:37\", {\"orders\": [\"51733/2027-01-01 06:22:38\", null, \"1073\"]}]", "rows": 2, "error": null, "keys_file": null, "exact_json": true, "counts": {"rows": 2, "missing": 0, "extra": 0, "changed": 0, "misplaced": 0, "left_out": 0, "hot": 0, "repaired": 0}, "samples": []}','null');
INSERT INTO "verifications" VALUES('move','orders','-','80-','{"copy": ["33ffc51740beb757", 0, 1798784558.478439], "failure": null, "at": 1798784570.3623662, "bookmark": "[\"b29925c4-05ab-11f2-9a2a-02fc00000001:1-60 [[\\\"b29925c4-05ab-11f2-9a2a-02fc00000001\\\", 60, 0], 1798784563178654, \\\"b29925c4-05ab-11f2-9a2a-02fc00000001\\\", \\\"binlog.000001\\\", 128383]\", \"51733/2027-01-01 06:22:37\", {\"orders\": [\"51733/2027-01-01 06:22:38\", null, \"1074\"]}]", "rows": 1, "error": null, "keys_file": null, "exact_json": true, "counts": {"rows": 1, "missing": 0, "extra": 0, "changed": 0, "misplaced": 0, "left_out": 0, "hot": 0, "repaired": 0}, "samples": []}','null');
INSERT INTO "verifications" VALUES('export','orders','-','-','{"copy": ["807b89db898832fa", 0, 1798784557.508024], "failure": null, "at": 1798784571.012338, "bookmark": null, "rows": 4, "error": null, "keys_file": null, "exact_json": true, "counts": {"rows": 4, "missing": 0, "extra": 0, "changed": 0, "misplaced": 0, "left_out": 0, "hot": 0, "repaired": 0}, "samples": []}','null');
CREATE TABLE workflows (
	workflow TEXT NOT NULL, 
	started BOOLEAN, 
	discovered_at DOUBLE, 
	revision INTEGER DEFAULT '0' NOT NULL, 
	PRIMARY KEY (workflow)
);
INSERT INTO "workflows" VALUES('move',1,1.79878458161310148238e+09,177212444);
INSERT INTO "workflows" VALUES('local',1,1.79878456811411523812e+09,772541758);
INSERT INTO "workflows" VALUES('export',1,1.7987845707245056629e+09,165067483);
COMMIT;
