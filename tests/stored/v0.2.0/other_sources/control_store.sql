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
INSERT INTO "lake_claims" VALUES('postgres','-','public.items','82826d14aaeb45f29fcbd6abf1ea4877',2);
INSERT INTO "lake_claims" VALUES('mongodb','-','items','fe4aaeee671f425aa39e9869372c0e07',2);
CREATE TABLE lake_columns (
	workflow TEXT NOT NULL, 
	table_name TEXT NOT NULL, 
	state JSON NOT NULL, 
	PRIMARY KEY (workflow, table_name)
);
INSERT INTO "lake_columns" VALUES('mongodb','items','{"present": {"_id": "", "document": ""}, "removals": null, "needed_by": []}');
INSERT INTO "lake_columns" VALUES('postgres','public.items','{"present": {"id": ""}, "removals": null, "needed_by": []}');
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
INSERT INTO "lake_progress" VALUES('postgres','-','public.items',2,'{"progress": {"phase": "live", "table": {"name": "public.items", "columns": [{"name": "id", "type": "integer", "nullable": false, "charset": null, "collation": null, "generated": false, "as_text": false, "is_coded": false}], "key": ["id"], "definition": "CREATE TABLE \"public\".\"items\" (\"id\" integer)", "foreign_keys": [], "unique_columns": [], "notes": "{\"fills\": {}, \"fresh\": [], \"fresh_at\": 0, \"is_partitioned\": false, \"meanings\": {}, \"members\": {\"16385\": \"16385\"}, \"numbers\": {\"id\": 1}, \"oid\": 16385, \"operators\": {}, \"published\": \"16390.740\", \"row_filter\": null, \"sorting\": {}, \"versions\": {}}"}, "fingerprint": "ea4c14df86f98863", "generation": 0, "clock": 1798792585.838942, "position": "wal 7772655301107680665 00000001 0/242E3B0", "horizon": "wal 7772655301107680665 00000001 0/242E440 stamp 0/242E410 b19a08f06afb4757b09ff4dbbdb4cf4b 1798792583.275521", "cursor": null, "is_recopy": false, "scanned": 1, "rows": 1, "bytes": 1}, "identity": "4c71d2d5-42ca-4675-8d6b-16d9429dbdcb", "staging": null, "is_mixed": true, "abandoned": [], "nulled": 0, "changed_at": 1798792587.9664586, "files": "fe1cd8c94e683ea0f7112aa25102ae2a", "staged_files": null, "damage": null}');
INSERT INTO "lake_progress" VALUES('mongodb','-','items',2,'{"progress": {"phase": "live", "table": {"name": "items", "columns": [{"name": "_id", "type": "json", "nullable": false, "charset": null, "collation": null, "generated": false, "as_text": false, "is_coded": false}, {"name": "document", "type": "json", "nullable": false, "charset": null, "collation": null, "generated": false, "as_text": false, "is_coded": false}], "key": ["_id"], "definition": "078f596df72042fe8fc5707013f2218f", "foreign_keys": [], "unique_columns": [], "notes": ""}, "fingerprint": "ea4c14df86f98863", "generation": 0, "clock": 1798792585.8096206, "position": "[\"826B37658A000000012B042C0100296E5A1004078F596DF72042FE8FC5707013F2218F463C6F7065726174696F6E54797065003C696E736572740046646F63756D656E744B657900461E5F6964002B04000004\", \"1798792586:1\", \"items\"]", "horizon": "1798792586:1 [\"1798792586:1\", \"fac16aaee1700330\", \"6b3765874e9b57170e694b59 7fffffff0000000000000001\", \"6a44b4a5c059a191\"]", "cursor": null, "is_recopy": false, "scanned": 1, "rows": 1, "bytes": 10}, "identity": "49ad75e4-9e01-4a55-b81e-1d09aac11157", "staging": null, "is_mixed": true, "abandoned": [], "nulled": 0, "changed_at": 1798792588.0151393, "files": "fe29099226c4ec3e0acb5d0d41ad66ef", "staged_files": null, "damage": null}');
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
INSERT INTO "moves" VALUES('mongodb','ad40d03349ef4adc979e9c64d0af36e4','22e94398000dc696');
INSERT INTO "moves" VALUES('postgres','cbe6dd859e4f4ee59a43d5d51a902661','22e94398000dc696');
CREATE TABLE object_status (
	workflow TEXT NOT NULL, 
	target_shard TEXT NOT NULL, 
	statuses JSON NOT NULL, 
	PRIMARY KEY (workflow, target_shard)
);
CREATE TABLE shardferry_version (version_num VARCHAR(32) NOT NULL, CONSTRAINT shardferry_version_pkc PRIMARY KEY (version_num));
INSERT INTO "shardferry_version" VALUES('4');
CREATE TABLE source_tables (
	workflow TEXT NOT NULL, 
	table_name TEXT NOT NULL, 
	facts JSON NOT NULL, 
	PRIMARY KEY (workflow, table_name)
);
INSERT INTO "source_tables" VALUES('mongodb','items','{"name": "items", "columns": [{"name": "_id", "type": "json", "nullable": false, "charset": null, "collation": null, "generated": false, "as_text": false, "is_coded": false}, {"name": "document", "type": "json", "nullable": false, "charset": null, "collation": null, "generated": false, "as_text": false, "is_coded": false}], "rows": 2, "bytes": 28, "left_out": null, "is_doubtful": false, "is_object": false, "dropped": false, "missing_on": [], "differences": [], "target_types": {}, "refused_filters": {}, "foreign_keys": [], "unique_indexes": []}');
INSERT INTO "source_tables" VALUES('postgres','public.items','{"name": "public.items", "columns": [{"name": "id", "type": "integer", "nullable": false, "charset": null, "collation": null, "generated": false, "as_text": false, "is_coded": false}], "rows": 0, "bytes": 0, "left_out": null, "is_doubtful": false, "is_object": false, "dropped": false, "missing_on": [], "differences": [], "target_types": {}, "refused_filters": {}, "foreign_keys": [], "unique_indexes": []}');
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
CREATE TABLE span_configurations (
	start_key BLOB NOT NULL, 
	end_key BLOB NOT NULL, 
	config TEXT NOT NULL, 
	PRIMARY KEY (start_key), 
	CHECK (start_key < end_key)
)
 WITHOUT ROWID

;
INSERT INTO "span_configurations" VALUES(X'6D6F6E676F646200016974656D730001',X'6D6F6E676F646200016974656D730002','{"paused":false,"max_rows_per_second":null,"chunk_bytes":16777216,"priority":0,"max_replica_lag_seconds":null,"max_threads_running":null}');
INSERT INTO "span_configurations" VALUES(X'706F73746772657300017075626C69632E6974656D730001',X'706F73746772657300017075626C69632E6974656D730002','{"paused":false,"max_rows_per_second":null,"chunk_bytes":16777216,"priority":0,"max_replica_lag_seconds":null,"max_threads_running":null}');
CREATE TABLE span_overrides (
	workflow TEXT NOT NULL, 
	overrides JSON NOT NULL, 
	PRIMARY KEY (workflow)
);
CREATE TABLE stream_status (
	workflow TEXT NOT NULL, 
	source_shard TEXT NOT NULL, 
	target_shard TEXT NOT NULL, 
	table_name TEXT NOT NULL, 
	status JSON NOT NULL, 
	PRIMARY KEY (workflow, source_shard, target_shard, table_name)
);
INSERT INTO "stream_status" VALUES('postgres','-','-','public.items','{"table": "public.items", "source": "-", "target": "-", "state": "live", "fingerprint": "ea4c14df86f98863", "generation": 0, "copy_began_at": 1798792585.838942, "rows": 1, "bytes": 1, "scanned": 1, "expected_rows": 0, "position": "0/242E3B0", "caught_up_at": 1798792587.9283285, "behind": false, "changed_at": 1798792587.9664586, "nulled": 0, "target_rows": 2, "error": null, "error_version": "", "note": null}');
INSERT INTO "stream_status" VALUES('mongodb','-','-','items','{"table": "items", "source": "-", "target": "-", "state": "live", "fingerprint": "ea4c14df86f98863", "generation": 0, "copy_began_at": 1798792585.8096206, "rows": 1, "bytes": 10, "scanned": 1, "expected_rows": 1, "position": "1798792586:1", "caught_up_at": 1798792587.9353585, "behind": false, "changed_at": 1798792588.0151393, "nulled": 0, "target_rows": 2, "error": null, "error_version": "", "note": null}');
CREATE TABLE table_choices (
	workflow TEXT NOT NULL, 
	table_name TEXT NOT NULL, 
	wanted BOOLEAN, 
	generation BIGINT DEFAULT '0' NOT NULL, 
	PRIMARY KEY (workflow, table_name)
);
CREATE TABLE verifications (
	workflow TEXT NOT NULL, 
	table_name TEXT NOT NULL, 
	source_shard TEXT NOT NULL, 
	target_shard TEXT NOT NULL, 
	result JSON, 
	checkpoint JSON, 
	PRIMARY KEY (workflow, table_name, source_shard, target_shard)
);
CREATE TABLE workflows (
	workflow TEXT NOT NULL, 
	started BOOLEAN, 
	discovered_at DOUBLE, 
	revision INTEGER DEFAULT '0' NOT NULL, 
	PRIMARY KEY (workflow)
);
INSERT INTO "workflows" VALUES('mongodb',1,1.79879258777299618722e+09,26945590);
INSERT INTO "workflows" VALUES('postgres',1,1.79879258775942254067e+09,287453065);
COMMIT;
