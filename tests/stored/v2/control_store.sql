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
INSERT INTO "lake_claims" VALUES('export','-','orders','f028d6200eab461a86c8e1aba06d8662',2);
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
INSERT INTO "lake_progress" VALUES('export','-','orders',2,'{"progress": {"phase": "live", "table": {"name": "orders", "columns": [{"name": "id", "type": "bigint", "nullable": false, "charset": null, "collation": null, "generated": false, "as_text": false, "is_coded": false}, {"name": "total", "type": "decimal(8,2)", "nullable": true, "charset": null, "collation": null, "generated": false, "as_text": false, "is_coded": false}, {"name": "note", "type": "varchar(20)", "nullable": true, "charset": "utf8mb4", "collation": "utf8mb4_0900_ai_ci", "generated": false, "as_text": false, "is_coded": false}], "key": ["id"], "definition": "CREATE TABLE `orders` (\n  `id` bigint NOT NULL,\n  `total` decimal(8,2) DEFAULT NULL,\n  `note` varchar(20) DEFAULT NULL,\n  PRIMARY KEY (`id`),\n  KEY `total` (`total`)\n) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_0900_ai_ci", "foreign_keys": [], "unique_columns": [], "notes": "[{\"schema\": \"stored_old\", \"table\": \"orders\", \"names\": [\"id\", \"total\", \"note\"], \"columns\": [{\"name\": \"id\", \"type\": \"bigint\", \"nullable\": false, \"charset\": null, \"collation\": null, \"generated\": false, \"as_text\": false, \"is_coded\": false}], \"epochs\": [[null, 3, [0], [null], []]], \"actions\": [\"insert\", \"update\", \"delete\"], \"child_columns\": [], \"sets_null\": false, \"until\": null, \"is_versioned\": false}]"}, "fingerprint": "807b89db898832fa", "generation": 0, "clock": 1798524895.799558, "position": "{\"gtids\": \"242d732a-034f-11f2-817b-02fc00000001:1-57\", \"server\": \"242d732a-034f-11f2-817b-02fc00000001\", \"file\": \"binlog.000001\", \"offset\": 113031, \"blind_to_xa\": false}", "horizon": "242d732a-034f-11f2-817b-02fc00000001:1-58 [[\"242d732a-034f-11f2-817b-02fc00000001\", 58, 0], 1798524899675491, \"242d732a-034f-11f2-817b-02fc00000001\", \"binlog.000001\", 113031]", "cursor": null, "is_recopy": false, "scanned": 4, "rows": 4, "bytes": 29}, "identity": "d4f2b2c9-0a55-43b3-92a5-4a94b71241dc", "staging": null, "is_mixed": true, "abandoned": [], "nulled": 0, "changed_at": 1798524899.7605114, "files": "0b93dfce986ef4714be99869732b9595", "staged_files": null, "damage": null}');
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
INSERT INTO "moves" VALUES('move','84718966ea034dfaa5190303834e493a','115ba944feee6cf7');
INSERT INTO "moves" VALUES('local','a7e63c9f2dd7423abb6fdc1a65a2c0ac','8e7e6d2525eb6f2e');
INSERT INTO "moves" VALUES('export','adf6beca92f34421aefabe606df5f618','4446829da4eff869');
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
INSERT INTO "shardferry_version" VALUES('2');
CREATE TABLE source_tables (
	workflow TEXT NOT NULL, 
	table_name TEXT NOT NULL, 
	facts JSON NOT NULL, 
	PRIMARY KEY (workflow, table_name)
);
INSERT INTO "source_tables" VALUES('move','orders','{"name": "orders", "columns": [{"name": "id", "type": "bigint", "nullable": false, "charset": null, "collation": null, "generated": false, "as_text": false, "is_coded": false}, {"name": "total", "type": "decimal(8,2)", "nullable": true, "charset": null, "collation": null, "generated": false, "as_text": false, "is_coded": false}, {"name": "note", "type": "varchar(20)", "nullable": true, "charset": "utf8mb4", "collation": "utf8mb4_0900_ai_ci", "generated": false, "as_text": false, "is_coded": false}], "rows": 4, "bytes": 16384, "left_out": null, "is_doubtful": false, "dropped": false, "missing_on": [], "differences": [], "target_types": {}, "refused_filters": {}}');
INSERT INTO "source_tables" VALUES('move','events','{"name": "events", "columns": [{"name": "id", "type": "int", "nullable": false, "charset": null, "collation": null, "generated": false, "as_text": false, "is_coded": false}, {"name": "kind", "type": "varchar(9)", "nullable": true, "charset": "utf8mb4", "collation": "utf8mb4_0900_ai_ci", "generated": false, "as_text": false, "is_coded": false}], "rows": 300, "bytes": 16384, "left_out": null, "is_doubtful": false, "dropped": false, "missing_on": [], "differences": [], "target_types": {}, "refused_filters": {}}');
INSERT INTO "source_tables" VALUES('move','added','{"name": "added", "columns": [{"name": "id", "type": "int", "nullable": false, "charset": null, "collation": null, "generated": false, "as_text": false, "is_coded": false}], "rows": 2, "bytes": 16384, "left_out": null, "is_doubtful": false, "dropped": false, "missing_on": [], "differences": [], "target_types": {}, "refused_filters": {}}');
INSERT INTO "source_tables" VALUES('local','notes','{"name": "notes", "columns": [{"name": "id", "type": "integer", "nullable": false, "charset": null, "collation": null, "generated": false, "as_text": false, "is_coded": true}, {"name": "body", "type": "text", "nullable": true, "charset": null, "collation": null, "generated": false, "as_text": false, "is_coded": true}], "rows": 1, "bytes": 0, "left_out": null, "is_doubtful": false, "dropped": false, "missing_on": [], "differences": [], "target_types": {}, "refused_filters": {}}');
INSERT INTO "source_tables" VALUES('export','events','{"name": "events", "columns": [{"name": "id", "type": "int", "nullable": false, "charset": null, "collation": null, "generated": false, "as_text": false, "is_coded": false}, {"name": "kind", "type": "varchar(9)", "nullable": true, "charset": "utf8mb4", "collation": "utf8mb4_0900_ai_ci", "generated": false, "as_text": false, "is_coded": false}], "rows": 300, "bytes": 16384, "left_out": null, "is_doubtful": false, "dropped": false, "missing_on": [], "differences": [], "target_types": {}, "refused_filters": {}}');
INSERT INTO "source_tables" VALUES('export','added','{"name": "added", "columns": [{"name": "id", "type": "int", "nullable": false, "charset": null, "collation": null, "generated": false, "as_text": false, "is_coded": false}], "rows": 2, "bytes": 16384, "left_out": null, "is_doubtful": false, "dropped": false, "missing_on": [], "differences": [], "target_types": {}, "refused_filters": {}}');
INSERT INTO "source_tables" VALUES('export','orders','{"name": "orders", "columns": [{"name": "id", "type": "bigint", "nullable": false, "charset": null, "collation": null, "generated": false, "as_text": false, "is_coded": false}, {"name": "total", "type": "decimal(8,2)", "nullable": true, "charset": null, "collation": null, "generated": false, "as_text": false, "is_coded": false}, {"name": "note", "type": "varchar(20)", "nullable": true, "charset": "utf8mb4", "collation": "utf8mb4_0900_ai_ci", "generated": false, "as_text": false, "is_coded": false}], "rows": 4, "bytes": 16384, "left_out": null, "is_doubtful": false, "dropped": false, "missing_on": [], "differences": [], "target_types": {}, "refused_filters": {}}');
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
INSERT INTO "span_budgets" VALUES(X'6D6F766500016576656E74730001',X'6D6F766500016576656E74730002',9.0,50.0,1.79852490824192094804e+09);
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
INSERT INTO "stream_status" VALUES('local','-','-','notes','{"table": "notes", "source": "-", "target": "-", "state": "live", "fingerprint": "901ae9a83e94e0ef", "generation": 0, "copy_began_at": 1798524895.6466753, "rows": 1, "bytes": 2, "scanned": 1, "expected_rows": 1, "position": null, "caught_up_at": null, "behind": false, "changed_at": null, "nulled": 0, "error": null, "error_version": "", "note": null}');
INSERT INTO "stream_status" VALUES('export','-','-','orders','{"table": "orders", "source": "-", "target": "-", "state": "live", "fingerprint": "807b89db898832fa", "generation": 0, "copy_began_at": 1798524895.799558, "rows": 4, "bytes": 29, "scanned": 4, "expected_rows": 4, "position": "242d732a-034f-11f2-817b-02fc00000001:1-57", "caught_up_at": 1798524899.622088, "behind": false, "changed_at": 1798524899.7605114, "nulled": 0, "error": null, "error_version": "", "note": null}');
INSERT INTO "stream_status" VALUES('move','-','-80','added','{"table": "added", "source": "-", "target": "-80", "state": "live", "fingerprint": "a62bddfec63108a1", "generation": 0, "copy_began_at": 1798524896.083862, "rows": 1, "bytes": 1, "scanned": 2, "expected_rows": 2, "position": "242d732a-034f-11f2-817b-02fc00000001:1-58", "caught_up_at": 1798524899.6839125, "behind": false, "changed_at": null, "nulled": 0, "error": null, "error_version": "", "note": null}');
INSERT INTO "stream_status" VALUES('move','-','80-','added','{"table": "added", "source": "-", "target": "80-", "state": "live", "fingerprint": "a62bddfec63108a1", "generation": 0, "copy_began_at": 1798524896.083862, "rows": 1, "bytes": 1, "scanned": 2, "expected_rows": 2, "position": "242d732a-034f-11f2-817b-02fc00000001:1-58", "caught_up_at": 1798524899.6839125, "behind": false, "changed_at": null, "nulled": 0, "error": null, "error_version": "", "note": null}');
INSERT INTO "stream_status" VALUES('move','-','-80','orders','{"table": "orders", "source": "-", "target": "-80", "state": "live", "fingerprint": "33ffc51740beb757", "generation": 0, "copy_began_at": 1798524896.435762, "rows": 2, "bytes": 15, "scanned": 3, "expected_rows": 4, "position": "242d732a-034f-11f2-817b-02fc00000001:1-58", "caught_up_at": 1798524899.6839125, "behind": false, "changed_at": 1798524899.7754042, "nulled": 0, "error": null, "error_version": "", "note": null}');
INSERT INTO "stream_status" VALUES('move','-','80-','orders','{"table": "orders", "source": "-", "target": "80-", "state": "live", "fingerprint": "33ffc51740beb757", "generation": 0, "copy_began_at": 1798524896.435762, "rows": 1, "bytes": 9, "scanned": 3, "expected_rows": 4, "position": "242d732a-034f-11f2-817b-02fc00000001:1-58", "caught_up_at": 1798524899.6839125, "behind": false, "changed_at": 1798524899.775554, "nulled": 0, "error": null, "error_version": "", "note": null}');
INSERT INTO "stream_status" VALUES('move','-','-80','events','{"table": "events", "source": "-", "target": "-80", "state": "copying", "fingerprint": "a62bddfec63108a1", "generation": 0, "copy_began_at": 1798524907.385444, "rows": 4, "bytes": 12, "scanned": 9, "expected_rows": 300, "position": "242d732a-034f-11f2-817b-02fc00000001:1-62", "caught_up_at": null, "behind": false, "changed_at": null, "nulled": 0, "error": null, "error_version": "", "note": null}');
INSERT INTO "stream_status" VALUES('move','-','80-','events','{"table": "events", "source": "-", "target": "80-", "state": "copying", "fingerprint": "a62bddfec63108a1", "generation": 0, "copy_began_at": 1798524907.385444, "rows": 5, "bytes": 15, "scanned": 9, "expected_rows": 300, "position": "242d732a-034f-11f2-817b-02fc00000001:1-62", "caught_up_at": null, "behind": false, "changed_at": null, "nulled": 0, "error": null, "error_version": "", "note": null}');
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
INSERT INTO "verifications" VALUES('local','notes','-','-','{"copy": ["901ae9a83e94e0ef", 0, 1798524895.6466753], "failure": null, "at": 1798524901.8984883, "bookmark": null, "rows": 1}','null');
INSERT INTO "verifications" VALUES('move','added','-','-80','{"copy": ["a62bddfec63108a1", 0, 1798524896.083862], "failure": null, "at": 1798524902.444444, "bookmark": "[\"242d732a-034f-11f2-817b-02fc00000001:1-60 [[\\\"242d732a-034f-11f2-817b-02fc00000001\\\", 60, 0], 1798524899773589, \\\"242d732a-034f-11f2-817b-02fc00000001\\\", \\\"binlog.000001\\\", 128450]\", \"48105/2026-12-29 06:14:55\", \"0ddf667da5bbd64d\"]", "rows": 1}','null');
INSERT INTO "verifications" VALUES('move','added','-','80-','{"copy": ["a62bddfec63108a1", 0, 1798524896.083862], "failure": null, "at": 1798524902.4444506, "bookmark": "[\"242d732a-034f-11f2-817b-02fc00000001:1-60 [[\\\"242d732a-034f-11f2-817b-02fc00000001\\\", 60, 0], 1798524899773589, \\\"242d732a-034f-11f2-817b-02fc00000001\\\", \\\"binlog.000001\\\", 128450]\", \"48105/2026-12-29 06:14:55\", \"0ddf667da5bbd64d\"]", "rows": 1}','null');
INSERT INTO "verifications" VALUES('move','orders','-','-80','{"copy": ["33ffc51740beb757", 0, 1798524896.435762], "failure": null, "at": 1798524902.480104, "bookmark": "[\"242d732a-034f-11f2-817b-02fc00000001:1-60 [[\\\"242d732a-034f-11f2-817b-02fc00000001\\\", 60, 0], 1798524899773589, \\\"242d732a-034f-11f2-817b-02fc00000001\\\", \\\"binlog.000001\\\", 128450]\", \"48105/2026-12-29 06:14:55\", \"0ddf667da5bbd64d\"]", "rows": 2}','null');
INSERT INTO "verifications" VALUES('move','orders','-','80-','{"copy": ["33ffc51740beb757", 0, 1798524896.435762], "failure": null, "at": 1798524902.4801114, "bookmark": "[\"242d732a-034f-11f2-817b-02fc00000001:1-60 [[\\\"242d732a-034f-11f2-817b-02fc00000001\\\", 60, 0], 1798524899773589, \\\"242d732a-034f-11f2-817b-02fc00000001\\\", \\\"binlog.000001\\\", 128450]\", \"48105/2026-12-29 06:14:55\", \"0ddf667da5bbd64d\"]", "rows": 1}','null');
INSERT INTO "verifications" VALUES('export','orders','-','-','{"copy": ["807b89db898832fa", 0, 1798524895.799558], "failure": null, "at": 1798524902.7600214, "bookmark": null, "rows": 4}','null');
CREATE TABLE workflows (
	workflow TEXT NOT NULL, 
	started BOOLEAN, 
	discovered_at DOUBLE, 
	revision INTEGER DEFAULT '0' NOT NULL, 
	PRIMARY KEY (workflow)
);
INSERT INTO "workflows" VALUES('move',1,1.79852490720668649675e+09,4);
INSERT INTO "workflows" VALUES('local',1,1.79852489921149253848e+09,1);
INSERT INTO "workflows" VALUES('export',1,1.79852489918948268889e+09,1);
COMMIT;
