BEGIN TRANSACTION;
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
INSERT INTO "lake_claims" VALUES('export','-','orders','41412542f7a24e51810d43dc1cb518f1',2);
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
INSERT INTO "lake_progress" VALUES('export','-','orders',2,'{"progress": {"phase": "live", "table": {"name": "orders", "columns": [{"name": "id", "type": "bigint", "nullable": false, "charset": null, "collation": null, "generated": false, "as_text": false, "is_coded": false}, {"name": "total", "type": "decimal(8,2)", "nullable": true, "charset": null, "collation": null, "generated": false, "as_text": false, "is_coded": false}, {"name": "note", "type": "varchar(20)", "nullable": true, "charset": "utf8mb4", "collation": "utf8mb4_0900_ai_ci", "generated": false, "as_text": false, "is_coded": false}], "key": ["id"], "definition": "CREATE TABLE `orders` (\n  `id` bigint NOT NULL,\n  `total` decimal(8,2) DEFAULT NULL,\n  `note` varchar(20) DEFAULT NULL,\n  PRIMARY KEY (`id`),\n  KEY `total` (`total`)\n) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_0900_ai_ci", "foreign_keys": [], "unique_columns": [], "notes": "[{\"schema\": \"stored_old\", \"table\": \"orders\", \"names\": [\"id\", \"total\", \"note\"], \"columns\": [{\"name\": \"id\", \"type\": \"bigint\", \"nullable\": false, \"charset\": null, \"collation\": null, \"generated\": false, \"as_text\": false, \"is_coded\": false}], \"epochs\": [[null, 3, [0], [null]]], \"actions\": [\"insert\", \"update\", \"delete\"], \"child_columns\": [], \"sets_null\": false, \"until\": null}]"}, "fingerprint": "807b89db898832fa", "generation": 0, "clock": 1798194054.839777, "position": "{\"gtids\": \"d979af35-004c-11f2-ae75-02fc00000001:1-52\", \"server\": \"d979af35-004c-11f2-ae75-02fc00000001\", \"file\": \"binlog.000001\", \"offset\": 101629, \"blind_to_xa\": false}", "horizon": "d979af35-004c-11f2-ae75-02fc00000001:1-52", "cursor": null, "is_recopy": false, "scanned": 4, "rows": 4, "bytes": 29}, "identity": "186c68af-ef38-4320-a3b9-929bc7592380", "staging": null, "is_mixed": true, "abandoned": [], "nulled": 0, "changed_at": 1798194057.065028}');
CREATE TABLE lake_staged (
	workflow TEXT NOT NULL, 
	source_shard TEXT NOT NULL, 
	table_name TEXT NOT NULL, 
	path TEXT NOT NULL, 
	file JSON NOT NULL, 
	PRIMARY KEY (workflow, source_shard, table_name, path)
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
CREATE TABLE shardferry_version (
	version_num VARCHAR(32) NOT NULL, 
	CONSTRAINT shardferry_version_pkc PRIMARY KEY (version_num)
);
INSERT INTO "shardferry_version" VALUES('1');
CREATE TABLE source_tables (
	workflow TEXT NOT NULL, 
	table_name TEXT NOT NULL, 
	facts JSON NOT NULL, 
	PRIMARY KEY (workflow, table_name)
);
INSERT INTO "source_tables" VALUES('move','orders','{"name": "orders", "columns": [{"name": "id", "type": "bigint", "nullable": false, "charset": null, "collation": null, "generated": false, "as_text": false, "is_coded": false}, {"name": "total", "type": "decimal(8,2)", "nullable": true, "charset": null, "collation": null, "generated": false, "as_text": false, "is_coded": false}, {"name": "note", "type": "varchar(20)", "nullable": true, "charset": "utf8mb4", "collation": "utf8mb4_0900_ai_ci", "generated": false, "as_text": false, "is_coded": false}], "rows": 4, "bytes": 16384, "left_out": null, "is_doubtful": false, "dropped": false, "missing_on": [], "differences": [], "target_types": {}, "refused_filters": {}}');
INSERT INTO "source_tables" VALUES('move','added','{"name": "added", "columns": [{"name": "id", "type": "int", "nullable": false, "charset": null, "collation": null, "generated": false, "as_text": false, "is_coded": false}], "rows": 2, "bytes": 16384, "left_out": null, "is_doubtful": false, "dropped": false, "missing_on": [], "differences": [], "target_types": {}, "refused_filters": {}}');
INSERT INTO "source_tables" VALUES('move','events','{"name": "events", "columns": [{"name": "id", "type": "int", "nullable": false, "charset": null, "collation": null, "generated": false, "as_text": false, "is_coded": false}, {"name": "kind", "type": "varchar(9)", "nullable": true, "charset": "utf8mb4", "collation": "utf8mb4_0900_ai_ci", "generated": false, "as_text": false, "is_coded": false}], "rows": 300, "bytes": 16384, "left_out": null, "is_doubtful": false, "dropped": false, "missing_on": [], "differences": [], "target_types": {}, "refused_filters": {}}');
INSERT INTO "source_tables" VALUES('export','added','{"name": "added", "columns": [{"name": "id", "type": "int", "nullable": false, "charset": null, "collation": null, "generated": false, "as_text": false, "is_coded": false}], "rows": 2, "bytes": 16384, "left_out": null, "is_doubtful": false, "dropped": false, "missing_on": [], "differences": [], "target_types": {}, "refused_filters": {}}');
INSERT INTO "source_tables" VALUES('export','events','{"name": "events", "columns": [{"name": "id", "type": "int", "nullable": false, "charset": null, "collation": null, "generated": false, "as_text": false, "is_coded": false}, {"name": "kind", "type": "varchar(9)", "nullable": true, "charset": "utf8mb4", "collation": "utf8mb4_0900_ai_ci", "generated": false, "as_text": false, "is_coded": false}], "rows": 300, "bytes": 16384, "left_out": null, "is_doubtful": false, "dropped": false, "missing_on": [], "differences": [], "target_types": {}, "refused_filters": {}}');
INSERT INTO "source_tables" VALUES('export','orders','{"name": "orders", "columns": [{"name": "id", "type": "bigint", "nullable": false, "charset": null, "collation": null, "generated": false, "as_text": false, "is_coded": false}, {"name": "total", "type": "decimal(8,2)", "nullable": true, "charset": null, "collation": null, "generated": false, "as_text": false, "is_coded": false}, {"name": "note", "type": "varchar(20)", "nullable": true, "charset": "utf8mb4", "collation": "utf8mb4_0900_ai_ci", "generated": false, "as_text": false, "is_coded": false}], "rows": 4, "bytes": 16384, "left_out": null, "is_doubtful": false, "dropped": false, "missing_on": [], "differences": [], "target_types": {}, "refused_filters": {}}');
INSERT INTO "source_tables" VALUES('local','notes','{"name": "notes", "columns": [{"name": "id", "type": "integer", "nullable": false, "charset": null, "collation": null, "generated": false, "as_text": false, "is_coded": true}, {"name": "body", "type": "text", "nullable": true, "charset": null, "collation": null, "generated": false, "as_text": false, "is_coded": true}], "rows": 1, "bytes": 0, "left_out": null, "is_doubtful": false, "dropped": false, "missing_on": [], "differences": [], "target_types": {}, "refused_filters": {}}');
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
INSERT INTO "span_budgets" VALUES(X'6D6F766500016576656E74730001',X'6D6F766500016576656E74730002',9.0,50.0,1.79819406140189218517e+09);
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
INSERT INTO "stream_status" VALUES('local','-','-','notes','{"table": "notes", "source": "-", "target": "-", "state": "live", "fingerprint": "901ae9a83e94e0ef", "generation": 0, "copy_began_at": 1798194054.7988951, "rows": 1, "bytes": 2, "scanned": 1, "expected_rows": 1, "position": null, "caught_up_at": null, "behind": false, "changed_at": null, "nulled": 0, "error": null, "error_version": "", "note": null}');
INSERT INTO "stream_status" VALUES('export','-','-','orders','{"table": "orders", "source": "-", "target": "-", "state": "live", "fingerprint": "807b89db898832fa", "generation": 0, "copy_began_at": 1798194054.839777, "rows": 4, "bytes": 29, "scanned": 4, "expected_rows": 4, "position": "d979af35-004c-11f2-ae75-02fc00000001:1-52", "caught_up_at": 1798194056.96978, "behind": false, "changed_at": 1798194057.065028, "nulled": 0, "error": null, "error_version": "", "note": null}');
INSERT INTO "stream_status" VALUES('move','-','-80','added','{"table": "added", "source": "-", "target": "-80", "state": "live", "fingerprint": "a62bddfec63108a1", "generation": 0, "copy_began_at": 1798194054.999115, "rows": 1, "bytes": 1, "scanned": 2, "expected_rows": 2, "position": "d979af35-004c-11f2-ae75-02fc00000001:1-52", "caught_up_at": 1798194057.001093, "behind": false, "changed_at": null, "nulled": 0, "error": null, "error_version": "", "note": null}');
INSERT INTO "stream_status" VALUES('move','-','80-','added','{"table": "added", "source": "-", "target": "80-", "state": "live", "fingerprint": "a62bddfec63108a1", "generation": 0, "copy_began_at": 1798194054.999115, "rows": 1, "bytes": 1, "scanned": 2, "expected_rows": 2, "position": "d979af35-004c-11f2-ae75-02fc00000001:1-52", "caught_up_at": 1798194057.001093, "behind": false, "changed_at": null, "nulled": 0, "error": null, "error_version": "", "note": null}');
INSERT INTO "stream_status" VALUES('move','-','-80','orders','{"table": "orders", "source": "-", "target": "-80", "state": "live", "fingerprint": "33ffc51740beb757", "generation": 0, "copy_began_at": 1798194055.168563, "rows": 2, "bytes": 15, "scanned": 3, "expected_rows": 4, "position": "d979af35-004c-11f2-ae75-02fc00000001:1-52", "caught_up_at": 1798194057.001093, "behind": false, "changed_at": 1798194057.0687401, "nulled": 0, "error": null, "error_version": "", "note": null}');
INSERT INTO "stream_status" VALUES('move','-','80-','orders','{"table": "orders", "source": "-", "target": "80-", "state": "live", "fingerprint": "33ffc51740beb757", "generation": 0, "copy_began_at": 1798194055.168563, "rows": 1, "bytes": 9, "scanned": 3, "expected_rows": 4, "position": "d979af35-004c-11f2-ae75-02fc00000001:1-52", "caught_up_at": 1798194057.001093, "behind": false, "changed_at": 1798194057.0689373, "nulled": 0, "error": null, "error_version": "", "note": null}');
INSERT INTO "stream_status" VALUES('move','-','-80','events','{"table": "events", "source": "-", "target": "-80", "state": "copying", "fingerprint": "a62bddfec63108a1", "generation": 0, "copy_began_at": 1798194060.974275, "rows": 4, "bytes": 12, "scanned": 9, "expected_rows": 300, "position": "d979af35-004c-11f2-ae75-02fc00000001:1-56", "caught_up_at": null, "behind": false, "changed_at": null, "nulled": 0, "error": null, "error_version": "", "note": null}');
INSERT INTO "stream_status" VALUES('move','-','80-','events','{"table": "events", "source": "-", "target": "80-", "state": "copying", "fingerprint": "a62bddfec63108a1", "generation": 0, "copy_began_at": 1798194060.974275, "rows": 5, "bytes": 15, "scanned": 9, "expected_rows": 300, "position": "d979af35-004c-11f2-ae75-02fc00000001:1-56", "caught_up_at": null, "behind": false, "changed_at": null, "nulled": 0, "error": null, "error_version": "", "note": null}');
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
INSERT INTO "verifications" VALUES('local','notes','-','-','{"copy": ["901ae9a83e94e0ef", 0, 1798194054.7988951], "failure": null, "at": 1798194058.217694}','null');
INSERT INTO "verifications" VALUES('move','added','-','-80','{"copy": ["a62bddfec63108a1", 0, 1798194054.999115], "failure": null, "at": 1798194058.4083803}','null');
INSERT INTO "verifications" VALUES('move','added','-','80-','{"copy": ["a62bddfec63108a1", 0, 1798194054.999115], "failure": null, "at": 1798194058.4083877}','null');
INSERT INTO "verifications" VALUES('move','orders','-','-80','{"copy": ["33ffc51740beb757", 0, 1798194055.168563], "failure": null, "at": 1798194058.4274092}','null');
INSERT INTO "verifications" VALUES('move','orders','-','80-','{"copy": ["33ffc51740beb757", 0, 1798194055.168563], "failure": null, "at": 1798194058.4274156}','null');
INSERT INTO "verifications" VALUES('export','orders','-','-','{"copy": ["807b89db898832fa", 0, 1798194054.839777], "failure": null, "at": 1798194058.5693338}','null');
CREATE TABLE workflows (
	workflow TEXT NOT NULL, 
	started BOOLEAN, 
	discovered_at DOUBLE, 
	revision INTEGER DEFAULT '0' NOT NULL, 
	PRIMARY KEY (workflow)
);
INSERT INTO "workflows" VALUES('move',1,1.79819406086244320871e+09,4);
INSERT INTO "workflows" VALUES('export',1,1.79819405672001624103e+09,1);
INSERT INTO "workflows" VALUES('local',1,1.79819405672832155224e+09,1);
COMMIT;
