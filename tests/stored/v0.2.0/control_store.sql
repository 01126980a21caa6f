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
INSERT INTO "cutovers" VALUES('switched','{"serial": 3, "sources": ["-"], "targets": ["-"], "one_way": [], "tables": ["items"], "target_only": [], "handover": null, "has_fences": true, "ending": null, "has_renamed": false, "began_at": 1798792568.5023258, "left_behind": {}, "switched_at": {"-": "[\"598b1cd1-05be-11f2-8ab3-02fc00000001:1-172 [[\\\"598b1cd1-05be-11f2-8ab3-02fc00000001\\\", 172, 0], 1798792569017143, \\\"598b1cd1-05be-11f2-8ab3-02fc00000001\\\", \\\"binlog.000001\\\", 258443]\", \"43777/2027-01-01 08:36:00\", {\"items\": [\"43777/2027-01-01 08:36:00\", null, \"1080\"]}]"}, "fenced_at": {"-": "[\"598b1cd1-05be-11f2-8ab3-02fc00000001:1-168 [[\\\"598b1cd1-05be-11f2-8ab3-02fc00000001\\\", 168, 0], 1798792568780498, \\\"598b1cd1-05be-11f2-8ab3-02fc00000001\\\", \\\"binlog.000001\\\", 248669]\", \"43777/2027-01-01 08:36:08\", {\"items\": [\"43777/2027-01-01 08:35:54\", \"2027-01-01 08:36:08.74,2027-01-01 08:36:08.75\", \"1069\"]}]"}, "only_on_source": [], "retired_objects": [], "moving": {}, "is_unfenced": false}');
INSERT INTO "cutovers" VALUES('tenant','{"serial": 3, "sources": ["-"], "targets": ["-"], "one_way": [], "tables": ["items"], "target_only": [], "handover": null, "has_fences": true, "ending": null, "has_renamed": false, "began_at": 1798792571.5580997, "left_behind": {}, "switched_at": {"-": "[\"598b1cd1-05be-11f2-8ab3-02fc00000001:1-202 [[\\\"598b1cd1-05be-11f2-8ab3-02fc00000001\\\", 202, 0], 1798792572122876, \\\"598b1cd1-05be-11f2-8ab3-02fc00000001\\\", \\\"binlog.000001\\\", 307357]\", \"43777/2027-01-01 08:36:00\", {\"items\": [\"43777/2027-01-01 08:35:54\", null, \"1071\"]}]"}, "fenced_at": {"-": "[\"598b1cd1-05be-11f2-8ab3-02fc00000001:1-197 [[\\\"598b1cd1-05be-11f2-8ab3-02fc00000001\\\", 197, 0], 1798792571883287, \\\"598b1cd1-05be-11f2-8ab3-02fc00000001\\\", \\\"binlog.000001\\\", 296879]\", \"43777/2027-01-01 08:36:11\", {\"items\": [\"43777/2027-01-01 08:35:54\", \"2027-01-01 08:36:11.84,2027-01-01 08:36:11.85,2027-01-01 08:36:11.86\", \"1070\"]}]"}, "only_on_source": [], "retired_objects": [], "moving": {"items": "47669816b16ffc87"}, "is_unfenced": false}');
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
INSERT INTO "lake_claims" VALUES('export','-','orders','79972cede9ca4767b625a82bbf69eeb5',2);
INSERT INTO "lake_claims" VALUES('shaped','-','users_a','03c5c4b2b6f545908fbfea66bcbe2c77',2);
INSERT INTO "lake_claims" VALUES('shaped','-','users_b','03c5c4b2b6f545908fbfea66bcbe2c77',1);
CREATE TABLE lake_columns (
	workflow TEXT NOT NULL, 
	table_name TEXT NOT NULL, 
	state JSON NOT NULL, 
	PRIMARY KEY (workflow, table_name)
);
INSERT INTO "lake_columns" VALUES('export','orders','{"present": {"id": "", "total": "", "note": ""}, "removals": null, "needed_by": []}');
INSERT INTO "lake_columns" VALUES('shaped','users','{"present": {"id": "", "email": "9d477f5f5325fced"}, "removals": [], "needed_by": []}');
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
INSERT INTO "lake_progress" VALUES('shaped','-','users_b',1,'{"progress": {"phase": "live", "table": {"name": "users_b", "columns": [{"name": "id", "type": "int", "nullable": false, "charset": null, "collation": null, "generated": false, "as_text": false, "is_coded": false}, {"name": "email", "type": "varchar(40)", "nullable": true, "charset": "utf8mb4", "collation": "utf8mb4_0900_ai_ci", "generated": false, "as_text": false, "is_coded": false}], "key": ["id"], "definition": "CREATE TABLE `users_b` (\n  `id` int NOT NULL,\n  `email` varchar(40) DEFAULT NULL,\n  PRIMARY KEY (`id`)\n) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_0900_ai_ci", "foreign_keys": [], "unique_columns": [], "notes": "[{\"schema\": \"stored_old\", \"table\": \"users_b\", \"names\": [\"id\", \"email\"], \"columns\": [{\"name\": \"id\", \"type\": \"int\", \"nullable\": false, \"charset\": null, \"collation\": null, \"generated\": false, \"as_text\": false, \"is_coded\": false}], \"epochs\": [[null, 2, [0], [null], []]], \"actions\": [\"insert\", \"update\", \"delete\"], \"child_columns\": [], \"sets_null\": false, \"until\": null, \"is_versioned\": false}]", "computed": [{"column": {"name": "email", "type": "varchar(128)", "nullable": true, "charset": "utf8mb4", "collation": "utf8mb4_0900_ai_ci", "generated": false, "as_text": false, "is_coded": false}, "inputs": ["email"], "digest": "9d477f5f5325fced"}]}, "fingerprint": "deabf5e5b16392ef", "generation": 0, "clock": 1798792560.545466, "position": "{\"gtids\": \"598b1cd1-05be-11f2-8ab3-02fc00000001:1-143\", \"server\": \"598b1cd1-05be-11f2-8ab3-02fc00000001\", \"file\": \"binlog.000001\", \"offset\": 191428, \"blind_to_xa\": false}", "horizon": "598b1cd1-05be-11f2-8ab3-02fc00000001:1-144 [[\"598b1cd1-05be-11f2-8ab3-02fc00000001\", 143, 0], 1798792563900342, \"598b1cd1-05be-11f2-8ab3-02fc00000001\", \"binlog.000001\", 187037]", "cursor": null, "is_recopy": false, "scanned": 20, "rows": 20, "bytes": 1310}, "identity": "478adeb3-02e6-4f73-8999-e7325e47998b", "staging": null, "is_mixed": false, "abandoned": [], "nulled": 0, "changed_at": null, "files": "2a75fc9f591310b6a681c32ab943d7ed", "staged_files": null, "damage": null}');
INSERT INTO "lake_progress" VALUES('export','-','orders',2,'{"progress": {"phase": "live", "table": {"name": "orders", "columns": [{"name": "id", "type": "bigint", "nullable": false, "charset": null, "collation": null, "generated": false, "as_text": false, "is_coded": false}, {"name": "total", "type": "decimal(8,2)", "nullable": true, "charset": null, "collation": null, "generated": false, "as_text": false, "is_coded": false}, {"name": "note", "type": "varchar(20)", "nullable": true, "charset": "utf8mb4", "collation": "utf8mb4_0900_ai_ci", "generated": false, "as_text": false, "is_coded": false}], "key": ["id"], "definition": "CREATE TABLE `orders` (\n  `id` bigint NOT NULL,\n  `total` decimal(8,2) DEFAULT NULL,\n  `note` varchar(20) DEFAULT NULL,\n  PRIMARY KEY (`id`),\n  KEY `total` (`total`)\n) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_0900_ai_ci", "foreign_keys": [], "unique_columns": [], "notes": "[{\"schema\": \"stored_old\", \"table\": \"orders\", \"names\": [\"id\", \"total\", \"note\"], \"columns\": [{\"name\": \"id\", \"type\": \"bigint\", \"nullable\": false, \"charset\": null, \"collation\": null, \"generated\": false, \"as_text\": false, \"is_coded\": false}], \"epochs\": [[null, 3, [0], [null], []]], \"actions\": [\"insert\", \"update\", \"delete\"], \"child_columns\": [], \"sets_null\": false, \"until\": null, \"is_versioned\": false}]"}, "fingerprint": "807b89db898832fa", "generation": 0, "clock": 1798792559.937749, "position": "{\"gtids\": \"598b1cd1-05be-11f2-8ab3-02fc00000001:1-143\", \"server\": \"598b1cd1-05be-11f2-8ab3-02fc00000001\", \"file\": \"binlog.000001\", \"offset\": 191428, \"blind_to_xa\": false}", "horizon": "598b1cd1-05be-11f2-8ab3-02fc00000001:1-144 [[\"598b1cd1-05be-11f2-8ab3-02fc00000001\", 143, 0], 1798792563900342, \"598b1cd1-05be-11f2-8ab3-02fc00000001\", \"binlog.000001\", 187037]", "cursor": null, "is_recopy": false, "scanned": 4, "rows": 4, "bytes": 29}, "identity": "7de74a58-ddf3-4c1b-97aa-529c4ef3908b", "staging": null, "is_mixed": true, "abandoned": [], "nulled": 0, "changed_at": 1798792564.1020448, "files": "41d41006242b14751532763520da6b91", "staged_files": null, "damage": null}');
INSERT INTO "lake_progress" VALUES('shaped','-','users_a',2,'{"progress": {"phase": "live", "table": {"name": "users_a", "columns": [{"name": "id", "type": "int", "nullable": false, "charset": null, "collation": null, "generated": false, "as_text": false, "is_coded": false}, {"name": "email", "type": "varchar(40)", "nullable": true, "charset": "utf8mb4", "collation": "utf8mb4_0900_ai_ci", "generated": false, "as_text": false, "is_coded": false}], "key": ["id"], "definition": "CREATE TABLE `users_a` (\n  `id` int NOT NULL,\n  `email` varchar(40) DEFAULT NULL,\n  PRIMARY KEY (`id`)\n) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_0900_ai_ci", "foreign_keys": [], "unique_columns": [], "notes": "[{\"schema\": \"stored_old\", \"table\": \"users_a\", \"names\": [\"id\", \"email\"], \"columns\": [{\"name\": \"id\", \"type\": \"int\", \"nullable\": false, \"charset\": null, \"collation\": null, \"generated\": false, \"as_text\": false, \"is_coded\": false}], \"epochs\": [[null, 2, [0], [null], []]], \"actions\": [\"insert\", \"update\", \"delete\"], \"child_columns\": [], \"sets_null\": false, \"until\": null, \"is_versioned\": false}]", "computed": [{"column": {"name": "email", "type": "varchar(128)", "nullable": true, "charset": "utf8mb4", "collation": "utf8mb4_0900_ai_ci", "generated": false, "as_text": false, "is_coded": false}, "inputs": ["email"], "digest": "9d477f5f5325fced"}]}, "fingerprint": "34a707bb6c14d0b2", "generation": 0, "clock": 1798792559.958232, "position": "{\"gtids\": \"598b1cd1-05be-11f2-8ab3-02fc00000001:1-143\", \"server\": \"598b1cd1-05be-11f2-8ab3-02fc00000001\", \"file\": \"binlog.000001\", \"offset\": 191428, \"blind_to_xa\": false}", "horizon": "598b1cd1-05be-11f2-8ab3-02fc00000001:1-144 [[\"598b1cd1-05be-11f2-8ab3-02fc00000001\", 143, 0], 1798792563900342, \"598b1cd1-05be-11f2-8ab3-02fc00000001\", \"binlog.000001\", 187037]", "cursor": null, "is_recopy": false, "scanned": 20, "rows": 20, "bytes": 1310}, "identity": "478adeb3-02e6-4f73-8999-e7325e47998b", "staging": null, "is_mixed": true, "abandoned": [], "nulled": 0, "changed_at": 1798792564.1062465, "files": "cb834c2e3953fe3d3194377b444b9941", "staged_files": null, "damage": null, "kept": 1}');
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
INSERT INTO "moves" VALUES('move','bdc55fc8d061495fb5a1a3842e4fa671','a74aa31b2c99f1b5');
INSERT INTO "moves" VALUES('switched','6ea3e7ab1cbc45e2b68c6ad92c20dc01','4e15750dd96458f0');
INSERT INTO "moves" VALUES('tenant','3d1546fa928b449ab0ebbd87ecb62b42','3ae3051d02826af4');
INSERT INTO "moves" VALUES('local','f6062bfe752842b4b30b538f844c8cf5','f9cf8c2bc6df0d13');
INSERT INTO "moves" VALUES('export','5c2d738bfbae4d04abb7ffb49c88ef3d','a87bcfa89f55ea21');
INSERT INTO "moves" VALUES('shaped','43cb6b167afd4bdc90476ba82b6637c2','a87bcfa89f55ea21');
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
INSERT INTO "routes" VALUES(X'737769746368656400016974656D730001',X'737769746368656400016974656D730002','{"keyspace": "after", "shard": "-"}');
INSERT INTO "routes" VALUES(X'74656E616E7400016974656D730001',X'74656E616E7400016974656D730002','{"keyspace": "pod2", "shard": "-"}');
CREATE TABLE shardferry_version (version_num VARCHAR(32) NOT NULL, CONSTRAINT shardferry_version_pkc PRIMARY KEY (version_num));
INSERT INTO "shardferry_version" VALUES('4');
CREATE TABLE source_tables (
	workflow TEXT NOT NULL, 
	table_name TEXT NOT NULL, 
	facts JSON NOT NULL, 
	PRIMARY KEY (workflow, table_name)
);
INSERT INTO "source_tables" VALUES('move','events','{"name": "events", "columns": [{"name": "id", "type": "int", "nullable": false, "charset": null, "collation": null, "generated": false, "as_text": false, "is_coded": false}, {"name": "kind", "type": "varchar(9)", "nullable": true, "charset": "utf8mb4", "collation": "utf8mb4_0900_ai_ci", "generated": false, "as_text": false, "is_coded": false}], "rows": 300, "bytes": 16384, "left_out": null, "is_doubtful": false, "is_object": false, "dropped": false, "missing_on": [], "differences": [], "target_types": {}, "refused_filters": {}, "foreign_keys": [], "unique_indexes": [{"name": null, "parts": ["id"]}]}');
INSERT INTO "source_tables" VALUES('move','users_a','{"name": "users_a", "columns": [{"name": "id", "type": "int", "nullable": false, "charset": null, "collation": null, "generated": false, "as_text": false, "is_coded": false}, {"name": "email", "type": "varchar(40)", "nullable": true, "charset": "utf8mb4", "collation": "utf8mb4_0900_ai_ci", "generated": false, "as_text": false, "is_coded": false}], "rows": 19, "bytes": 16384, "left_out": null, "is_doubtful": false, "is_object": false, "dropped": false, "missing_on": [], "differences": [], "target_types": {}, "refused_filters": {}, "foreign_keys": [], "unique_indexes": [{"name": null, "parts": ["id"]}]}');
INSERT INTO "source_tables" VALUES('move','users_b','{"name": "users_b", "columns": [{"name": "id", "type": "int", "nullable": false, "charset": null, "collation": null, "generated": false, "as_text": false, "is_coded": false}, {"name": "email", "type": "varchar(40)", "nullable": true, "charset": "utf8mb4", "collation": "utf8mb4_0900_ai_ci", "generated": false, "as_text": false, "is_coded": false}], "rows": 20, "bytes": 16384, "left_out": null, "is_doubtful": false, "is_object": false, "dropped": false, "missing_on": [], "differences": [], "target_types": {}, "refused_filters": {}, "foreign_keys": [], "unique_indexes": [{"name": null, "parts": ["id"]}]}');
INSERT INTO "source_tables" VALUES('move','added','{"name": "added", "columns": [{"name": "id", "type": "int", "nullable": false, "charset": null, "collation": null, "generated": false, "as_text": false, "is_coded": false}], "rows": 2, "bytes": 16384, "left_out": null, "is_doubtful": false, "is_object": false, "dropped": false, "missing_on": [], "differences": [], "target_types": {}, "refused_filters": {}, "foreign_keys": [], "unique_indexes": [{"name": null, "parts": ["id"]}]}');
INSERT INTO "source_tables" VALUES('move','orders','{"name": "orders", "columns": [{"name": "id", "type": "bigint", "nullable": false, "charset": null, "collation": null, "generated": false, "as_text": false, "is_coded": false}, {"name": "total", "type": "decimal(8,2)", "nullable": true, "charset": null, "collation": null, "generated": false, "as_text": false, "is_coded": false}, {"name": "note", "type": "varchar(20)", "nullable": true, "charset": "utf8mb4", "collation": "utf8mb4_0900_ai_ci", "generated": false, "as_text": false, "is_coded": false}], "rows": 4, "bytes": 16384, "left_out": null, "is_doubtful": false, "is_object": false, "dropped": false, "missing_on": [], "differences": [], "target_types": {}, "refused_filters": {}, "foreign_keys": [], "unique_indexes": [{"name": null, "parts": ["id"]}]}');
INSERT INTO "source_tables" VALUES('local','notes','{"name": "notes", "columns": [{"name": "id", "type": "integer", "nullable": false, "charset": null, "collation": null, "generated": false, "as_text": false, "is_coded": true}, {"name": "body", "type": "text", "nullable": true, "charset": null, "collation": null, "generated": false, "as_text": false, "is_coded": true}], "rows": 1, "bytes": 0, "left_out": null, "is_doubtful": false, "is_object": false, "dropped": false, "missing_on": [], "differences": [], "target_types": {}, "refused_filters": {}, "foreign_keys": [], "unique_indexes": []}');
INSERT INTO "source_tables" VALUES('switched','items','{"name": "items", "columns": [{"name": "id", "type": "int", "nullable": false, "charset": null, "collation": null, "generated": false, "as_text": false, "is_coded": false}, {"name": "tenant", "type": "int", "nullable": false, "charset": null, "collation": null, "generated": false, "as_text": false, "is_coded": false}, {"name": "n", "type": "int", "nullable": true, "charset": null, "collation": null, "generated": false, "as_text": false, "is_coded": false}], "rows": 2, "bytes": 16384, "left_out": null, "is_doubtful": false, "is_object": false, "dropped": false, "missing_on": [], "differences": [], "target_types": {}, "refused_filters": {}, "foreign_keys": [], "unique_indexes": [{"name": null, "parts": ["id"]}]}');
INSERT INTO "source_tables" VALUES('tenant','items','{"name": "items", "columns": [{"name": "id", "type": "int", "nullable": false, "charset": null, "collation": null, "generated": false, "as_text": false, "is_coded": false}, {"name": "tenant", "type": "int", "nullable": false, "charset": null, "collation": null, "generated": false, "as_text": false, "is_coded": false}, {"name": "n", "type": "int", "nullable": true, "charset": null, "collation": null, "generated": false, "as_text": false, "is_coded": false}], "rows": 2, "bytes": 16384, "left_out": null, "is_doubtful": false, "is_object": false, "dropped": false, "missing_on": [], "differences": [], "target_types": {}, "refused_filters": {}, "foreign_keys": [], "unique_indexes": [{"name": null, "parts": ["id"]}]}');
INSERT INTO "source_tables" VALUES('export','added','{"name": "added", "columns": [{"name": "id", "type": "int", "nullable": false, "charset": null, "collation": null, "generated": false, "as_text": false, "is_coded": false}], "rows": 2, "bytes": 16384, "left_out": null, "is_doubtful": false, "is_object": false, "dropped": false, "missing_on": [], "differences": [], "target_types": {}, "refused_filters": {}, "foreign_keys": [], "unique_indexes": []}');
INSERT INTO "source_tables" VALUES('export','events','{"name": "events", "columns": [{"name": "id", "type": "int", "nullable": false, "charset": null, "collation": null, "generated": false, "as_text": false, "is_coded": false}, {"name": "kind", "type": "varchar(9)", "nullable": true, "charset": "utf8mb4", "collation": "utf8mb4_0900_ai_ci", "generated": false, "as_text": false, "is_coded": false}], "rows": 300, "bytes": 16384, "left_out": null, "is_doubtful": false, "is_object": false, "dropped": false, "missing_on": [], "differences": [], "target_types": {}, "refused_filters": {}, "foreign_keys": [], "unique_indexes": []}');
INSERT INTO "source_tables" VALUES('export','orders','{"name": "orders", "columns": [{"name": "id", "type": "bigint", "nullable": false, "charset": null, "collation": null, "generated": false, "as_text": false, "is_coded": false}, {"name": "total", "type": "decimal(8,2)", "nullable": true, "charset": null, "collation": null, "generated": false, "as_text": false, "is_coded": false}, {"name": "note", "type": "varchar(20)", "nullable": true, "charset": "utf8mb4", "collation": "utf8mb4_0900_ai_ci", "generated": false, "as_text": false, "is_coded": false}], "rows": 4, "bytes": 16384, "left_out": null, "is_doubtful": false, "is_object": false, "dropped": false, "missing_on": [], "differences": [], "target_types": {}, "refused_filters": {}, "foreign_keys": [], "unique_indexes": []}');
INSERT INTO "source_tables" VALUES('export','users_a','{"name": "users_a", "columns": [{"name": "id", "type": "int", "nullable": false, "charset": null, "collation": null, "generated": false, "as_text": false, "is_coded": false}, {"name": "email", "type": "varchar(40)", "nullable": true, "charset": "utf8mb4", "collation": "utf8mb4_0900_ai_ci", "generated": false, "as_text": false, "is_coded": false}], "rows": 19, "bytes": 16384, "left_out": null, "is_doubtful": false, "is_object": false, "dropped": false, "missing_on": [], "differences": [], "target_types": {}, "refused_filters": {}, "foreign_keys": [], "unique_indexes": []}');
INSERT INTO "source_tables" VALUES('export','users_b','{"name": "users_b", "columns": [{"name": "id", "type": "int", "nullable": false, "charset": null, "collation": null, "generated": false, "as_text": false, "is_coded": false}, {"name": "email", "type": "varchar(40)", "nullable": true, "charset": "utf8mb4", "collation": "utf8mb4_0900_ai_ci", "generated": false, "as_text": false, "is_coded": false}], "rows": 20, "bytes": 16384, "left_out": null, "is_doubtful": false, "is_object": false, "dropped": false, "missing_on": [], "differences": [], "target_types": {}, "refused_filters": {}, "foreign_keys": [], "unique_indexes": []}');
INSERT INTO "source_tables" VALUES('shaped','added','{"name": "added", "columns": [{"name": "id", "type": "int", "nullable": false, "charset": null, "collation": null, "generated": false, "as_text": false, "is_coded": false}], "rows": 2, "bytes": 16384, "left_out": null, "is_doubtful": false, "is_object": false, "dropped": false, "missing_on": [], "differences": [], "target_types": {}, "refused_filters": {}, "foreign_keys": [], "unique_indexes": []}');
INSERT INTO "source_tables" VALUES('shaped','events','{"name": "events", "columns": [{"name": "id", "type": "int", "nullable": false, "charset": null, "collation": null, "generated": false, "as_text": false, "is_coded": false}, {"name": "kind", "type": "varchar(9)", "nullable": true, "charset": "utf8mb4", "collation": "utf8mb4_0900_ai_ci", "generated": false, "as_text": false, "is_coded": false}], "rows": 300, "bytes": 16384, "left_out": null, "is_doubtful": false, "is_object": false, "dropped": false, "missing_on": [], "differences": [], "target_types": {}, "refused_filters": {}, "foreign_keys": [], "unique_indexes": []}');
INSERT INTO "source_tables" VALUES('shaped','orders','{"name": "orders", "columns": [{"name": "id", "type": "bigint", "nullable": false, "charset": null, "collation": null, "generated": false, "as_text": false, "is_coded": false}, {"name": "total", "type": "decimal(8,2)", "nullable": true, "charset": null, "collation": null, "generated": false, "as_text": false, "is_coded": false}, {"name": "note", "type": "varchar(20)", "nullable": true, "charset": "utf8mb4", "collation": "utf8mb4_0900_ai_ci", "generated": false, "as_text": false, "is_coded": false}], "rows": 4, "bytes": 16384, "left_out": null, "is_doubtful": false, "is_object": false, "dropped": false, "missing_on": [], "differences": [], "target_types": {}, "refused_filters": {}, "foreign_keys": [], "unique_indexes": []}');
INSERT INTO "source_tables" VALUES('shaped','users_a','{"name": "users_a", "columns": [{"name": "id", "type": "int", "nullable": false, "charset": null, "collation": null, "generated": false, "as_text": false, "is_coded": false}, {"name": "email", "type": "varchar(40)", "nullable": true, "charset": "utf8mb4", "collation": "utf8mb4_0900_ai_ci", "generated": false, "as_text": false, "is_coded": false}], "rows": 19, "bytes": 16384, "left_out": null, "is_doubtful": false, "is_object": false, "dropped": false, "missing_on": [], "differences": [], "target_types": {}, "refused_filters": {}, "foreign_keys": [], "unique_indexes": [], "computed": [{"column": {"name": "email", "type": "varchar(128)", "nullable": true, "charset": "utf8mb4", "collation": "utf8mb4_0900_ai_ci", "generated": false, "as_text": false, "is_coded": false}, "inputs": ["email"], "digest": "9d477f5f5325fced"}]}');
INSERT INTO "source_tables" VALUES('shaped','users_b','{"name": "users_b", "columns": [{"name": "id", "type": "int", "nullable": false, "charset": null, "collation": null, "generated": false, "as_text": false, "is_coded": false}, {"name": "email", "type": "varchar(40)", "nullable": true, "charset": "utf8mb4", "collation": "utf8mb4_0900_ai_ci", "generated": false, "as_text": false, "is_coded": false}], "rows": 20, "bytes": 16384, "left_out": null, "is_doubtful": false, "is_object": false, "dropped": false, "missing_on": [], "differences": [], "target_types": {}, "refused_filters": {}, "foreign_keys": [], "unique_indexes": [], "computed": [{"column": {"name": "email", "type": "varchar(128)", "nullable": true, "charset": "utf8mb4", "collation": "utf8mb4_0900_ai_ci", "generated": false, "as_text": false, "is_coded": false}, "inputs": ["email"], "digest": "9d477f5f5325fced"}]}');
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
INSERT INTO "span_budgets" VALUES(X'6D6F766500016576656E74730001',X'6D6F766500016576656E74730002',9.0,50.0,1.79879257641142845155e+09);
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
INSERT INTO "span_configurations" VALUES(X'736861706564000175736572735F610001',X'736861706564000175736572735F610002','{"paused":false,"max_rows_per_second":null,"chunk_bytes":16777216,"priority":0,"max_replica_lag_seconds":null,"max_threads_running":null}');
INSERT INTO "span_configurations" VALUES(X'736861706564000175736572735F620001',X'736861706564000175736572735F620002','{"paused":false,"max_rows_per_second":null,"chunk_bytes":16777216,"priority":0,"max_replica_lag_seconds":null,"max_threads_running":null}');
INSERT INTO "span_configurations" VALUES(X'737769746368656400016974656D730001',X'737769746368656400016974656D730002','{"paused":false,"max_rows_per_second":null,"chunk_bytes":4194304,"priority":0,"max_replica_lag_seconds":null,"max_threads_running":null}');
INSERT INTO "span_configurations" VALUES(X'74656E616E7400016974656D730001',X'74656E616E7400016974656D730002','{"paused":false,"max_rows_per_second":null,"chunk_bytes":4194304,"priority":0,"max_replica_lag_seconds":null,"max_threads_running":null}');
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
INSERT INTO "stream_status" VALUES('local','-','-','notes','{"table": "notes", "source": "-", "target": "-", "state": "live", "fingerprint": "901ae9a83e94e0ef", "generation": 0, "copy_began_at": 1798792559.504333, "rows": 1, "bytes": 2, "scanned": 1, "expected_rows": 1, "position": null, "caught_up_at": null, "behind": false, "changed_at": null, "nulled": 0, "target_rows": null, "error": null, "error_version": "", "note": null}');
INSERT INTO "stream_status" VALUES('export','-','-','orders','{"table": "orders", "source": "-", "target": "-", "state": "live", "fingerprint": "807b89db898832fa", "generation": 0, "copy_began_at": 1798792559.937749, "rows": 4, "bytes": 29, "scanned": 4, "expected_rows": 4, "position": "598b1cd1-05be-11f2-8ab3-02fc00000001:1-143", "caught_up_at": 1798792563.8259656, "behind": false, "changed_at": 1798792564.1020448, "nulled": 0, "target_rows": 4, "error": null, "error_version": "", "note": null}');
INSERT INTO "stream_status" VALUES('shaped','-','-','users_a','{"table": "users_a", "source": "-", "target": "-", "state": "live", "fingerprint": "34a707bb6c14d0b2", "generation": 0, "copy_began_at": 1798792559.958232, "rows": 20, "bytes": 1310, "scanned": 20, "expected_rows": 20, "position": "598b1cd1-05be-11f2-8ab3-02fc00000001:1-143", "caught_up_at": 1798792563.8042407, "behind": false, "changed_at": 1798792564.1062465, "nulled": 0, "target_rows": 19, "error": null, "error_version": "", "note": null}');
INSERT INTO "stream_status" VALUES('switched','-','-','items','{"table": "items", "source": "-", "target": "-", "state": "live", "fingerprint": "3a07d0590213263c", "generation": 0, "copy_began_at": 1798792560.122826, "rows": 2, "bytes": 6, "scanned": 2, "expected_rows": 2, "position": "598b1cd1-05be-11f2-8ab3-02fc00000001:1-170", "caught_up_at": 1798792568.9718974, "behind": false, "changed_at": null, "nulled": 0, "target_rows": null, "error": null, "error_version": "", "note": null}');
INSERT INTO "stream_status" VALUES('tenant','-','-','items','{"table": "items", "source": "-", "target": "-", "state": "live", "fingerprint": "5a0e88db5f6ab50f", "generation": 0, "copy_began_at": 1798792560.104578, "rows": 1, "bytes": 3, "scanned": 1, "expected_rows": 2, "position": "598b1cd1-05be-11f2-8ab3-02fc00000001:1-200", "caught_up_at": 1798792572.0740025, "behind": false, "changed_at": null, "nulled": 0, "target_rows": null, "error": null, "error_version": "", "note": null}');
INSERT INTO "stream_status" VALUES('move','-','-80','added','{"table": "added", "source": "-", "target": "-80", "state": "live", "fingerprint": "a62bddfec63108a1", "generation": 0, "copy_began_at": 1798792560.34065, "rows": 1, "bytes": 1, "scanned": 2, "expected_rows": 2, "position": "598b1cd1-05be-11f2-8ab3-02fc00000001:1-147", "caught_up_at": 1798792564.1502776, "behind": false, "changed_at": null, "nulled": 0, "target_rows": null, "error": null, "error_version": "", "note": null}');
INSERT INTO "stream_status" VALUES('move','-','80-','added','{"table": "added", "source": "-", "target": "80-", "state": "live", "fingerprint": "a62bddfec63108a1", "generation": 0, "copy_began_at": 1798792560.34065, "rows": 1, "bytes": 1, "scanned": 2, "expected_rows": 2, "position": "598b1cd1-05be-11f2-8ab3-02fc00000001:1-147", "caught_up_at": 1798792564.1502776, "behind": false, "changed_at": null, "nulled": 0, "target_rows": null, "error": null, "error_version": "", "note": null}');
INSERT INTO "stream_status" VALUES('shaped','-','-','users_b','{"table": "users_b", "source": "-", "target": "-", "state": "live", "fingerprint": "deabf5e5b16392ef", "generation": 0, "copy_began_at": 1798792560.545466, "rows": 20, "bytes": 1310, "scanned": 20, "expected_rows": 20, "position": "598b1cd1-05be-11f2-8ab3-02fc00000001:1-143", "caught_up_at": 1798792563.8042407, "behind": false, "changed_at": null, "nulled": 0, "target_rows": 20, "error": null, "error_version": "", "note": null}');
INSERT INTO "stream_status" VALUES('move','-','-80','orders','{"table": "orders", "source": "-", "target": "-80", "state": "live", "fingerprint": "33ffc51740beb757", "generation": 0, "copy_began_at": 1798792561.202115, "rows": 2, "bytes": 15, "scanned": 3, "expected_rows": 4, "position": "598b1cd1-05be-11f2-8ab3-02fc00000001:1-147", "caught_up_at": 1798792564.1502776, "behind": false, "changed_at": 1798792564.2771323, "nulled": 0, "target_rows": null, "error": null, "error_version": "", "note": null}');
INSERT INTO "stream_status" VALUES('move','-','80-','orders','{"table": "orders", "source": "-", "target": "80-", "state": "live", "fingerprint": "33ffc51740beb757", "generation": 0, "copy_began_at": 1798792561.202115, "rows": 1, "bytes": 9, "scanned": 3, "expected_rows": 4, "position": "598b1cd1-05be-11f2-8ab3-02fc00000001:1-147", "caught_up_at": 1798792564.1502776, "behind": false, "changed_at": 1798792564.2771904, "nulled": 0, "target_rows": null, "error": null, "error_version": "", "note": null}');
INSERT INTO "stream_status" VALUES('switched.reverse','-','-','items','{"table": "items", "source": "-", "target": "-", "state": "live", "fingerprint": "c04594a29e3ab250", "generation": 0, "copy_began_at": 1798792569.00309, "rows": 0, "bytes": 0, "scanned": 0, "expected_rows": 0, "position": "598b1cd1-05be-11f2-8ab3-02fc00000001:1-171", "caught_up_at": 1798792569.0174332, "behind": false, "changed_at": null, "nulled": 0, "target_rows": null, "error": null, "error_version": "", "note": null}');
INSERT INTO "stream_status" VALUES('tenant.reverse','-','-','items','{"table": "items", "source": "-", "target": "-", "state": "live", "fingerprint": "5a0e88db5f6ab50f", "generation": 0, "copy_began_at": 1798792572.108127, "rows": 0, "bytes": 0, "scanned": 0, "expected_rows": 0, "position": "598b1cd1-05be-11f2-8ab3-02fc00000001:1-201", "caught_up_at": 1798792572.124354, "behind": false, "changed_at": null, "nulled": 0, "target_rows": null, "error": null, "error_version": "", "note": null}');
INSERT INTO "stream_status" VALUES('move','-','-80','events','{"table": "events", "source": "-", "target": "-80", "state": "copying", "fingerprint": "a62bddfec63108a1", "generation": 0, "copy_began_at": 1798792575.921202, "rows": 4, "bytes": 12, "scanned": 9, "expected_rows": 300, "position": "598b1cd1-05be-11f2-8ab3-02fc00000001:1-212", "caught_up_at": null, "behind": false, "changed_at": null, "nulled": 0, "target_rows": null, "error": null, "error_version": "", "note": null}');
INSERT INTO "stream_status" VALUES('move','-','80-','events','{"table": "events", "source": "-", "target": "80-", "state": "copying", "fingerprint": "a62bddfec63108a1", "generation": 0, "copy_began_at": 1798792575.921202, "rows": 5, "bytes": 15, "scanned": 9, "expected_rows": 300, "position": "598b1cd1-05be-11f2-8ab3-02fc00000001:1-212", "caught_up_at": null, "behind": false, "changed_at": null, "nulled": 0, "target_rows": null, "error": null, "error_version": "", "note": null}');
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
INSERT INTO "verifications" VALUES('local','notes','-','-','{"copy": ["901ae9a83e94e0ef", 0, 1798792559.504333], "failure": null, "at": 1798792565.559875, "bookmark": null, "rows": 1, "error": null, "keys_file": null, "exact_json": true, "counts": {"rows": 1, "missing": 0, "extra": 0, "changed": 0, "misplaced": 0, "left_out": 0, "hot": 0, "repaired": 0}, "samples": []}','null');
INSERT INTO "verifications" VALUES('move','added','-','-80','{"copy": ["a62bddfec63108a1", 0, 1798792560.34065], "failure": null, "at": 1798792565.9934952, "bookmark": "[\"598b1cd1-05be-11f2-8ab3-02fc00000001:1-149 [[\\\"598b1cd1-05be-11f2-8ab3-02fc00000001\\\", 149, 0], 1798792564276550, \\\"598b1cd1-05be-11f2-8ab3-02fc00000001\\\", \\\"binlog.000001\\\", 222674]\", \"43777/2027-01-01 08:35:59\", {\"added\": [\"43777/2027-01-01 08:36:00\", null, \"1083\"]}]", "rows": 1, "error": null, "keys_file": null, "exact_json": true, "counts": {"rows": 1, "missing": 0, "extra": 0, "changed": 0, "misplaced": 0, "left_out": 0, "hot": 0, "repaired": 0}, "samples": []}','null');
INSERT INTO "verifications" VALUES('move','added','-','80-','{"copy": ["a62bddfec63108a1", 0, 1798792560.34065], "failure": null, "at": 1798792565.9935055, "bookmark": "[\"598b1cd1-05be-11f2-8ab3-02fc00000001:1-149 [[\\\"598b1cd1-05be-11f2-8ab3-02fc00000001\\\", 149, 0], 1798792564276550, \\\"598b1cd1-05be-11f2-8ab3-02fc00000001\\\", \\\"binlog.000001\\\", 222674]\", \"43777/2027-01-01 08:36:00\", {\"added\": [\"43777/2027-01-01 08:36:00\", null, \"1084\"]}]", "rows": 1, "error": null, "keys_file": null, "exact_json": true, "counts": {"rows": 1, "missing": 0, "extra": 0, "changed": 0, "misplaced": 0, "left_out": 0, "hot": 0, "repaired": 0}, "samples": []}','null');
INSERT INTO "verifications" VALUES('move','orders','-','-80','{"copy": ["33ffc51740beb757", 0, 1798792561.202115], "failure": null, "at": 1798792566.0241628, "bookmark": "[\"598b1cd1-05be-11f2-8ab3-02fc00000001:1-149 [[\\\"598b1cd1-05be-11f2-8ab3-02fc00000001\\\", 149, 0], 1798792564276550, \\\"598b1cd1-05be-11f2-8ab3-02fc00000001\\\", \\\"binlog.000001\\\", 222674]\", \"43777/2027-01-01 08:35:59\", {\"orders\": [\"43777/2027-01-01 08:36:01\", null, \"1086\"]}]", "rows": 2, "error": null, "keys_file": null, "exact_json": true, "counts": {"rows": 2, "missing": 0, "extra": 0, "changed": 0, "misplaced": 0, "left_out": 0, "hot": 0, "repaired": 0}, "samples": []}','null');
INSERT INTO "verifications" VALUES('move','orders','-','80-','{"copy": ["33ffc51740beb757", 0, 1798792561.202115], "failure": null, "at": 1798792566.024172, "bookmark": "[\"598b1cd1-05be-11f2-8ab3-02fc00000001:1-149 [[\\\"598b1cd1-05be-11f2-8ab3-02fc00000001\\\", 149, 0], 1798792564276550, \\\"598b1cd1-05be-11f2-8ab3-02fc00000001\\\", \\\"binlog.000001\\\", 222674]\", \"43777/2027-01-01 08:36:00\", {\"orders\": [\"43777/2027-01-01 08:36:01\", null, \"1087\"]}]", "rows": 1, "error": null, "keys_file": null, "exact_json": true, "counts": {"rows": 1, "missing": 0, "extra": 0, "changed": 0, "misplaced": 0, "left_out": 0, "hot": 0, "repaired": 0}, "samples": []}','null');
INSERT INTO "verifications" VALUES('export','orders','-','-','{"copy": ["807b89db898832fa", 0, 1798792559.937749], "failure": null, "at": 1798792566.233941, "bookmark": null, "rows": 4, "error": null, "keys_file": null, "exact_json": true, "counts": {"rows": 4, "missing": 0, "extra": 0, "changed": 0, "misplaced": 0, "left_out": 0, "hot": 0, "repaired": 0}, "samples": []}','null');
INSERT INTO "verifications" VALUES('shaped','users_a','-','-','{"copy": ["34a707bb6c14d0b2", 0, 1798792559.958232], "failure": null, "at": 1798792566.334014, "bookmark": null, "rows": 19, "error": null, "keys_file": null, "exact_json": true, "counts": {"rows": 19, "missing": 0, "extra": 0, "changed": 0, "misplaced": 0, "left_out": 0, "hot": 0, "repaired": 0}, "samples": []}','null');
INSERT INTO "verifications" VALUES('shaped','users_b','-','-','{"copy": ["deabf5e5b16392ef", 0, 1798792560.545466], "failure": null, "at": 1798792566.349911, "bookmark": null, "rows": 20, "error": null, "keys_file": null, "exact_json": true, "counts": {"rows": 20, "missing": 0, "extra": 0, "changed": 0, "misplaced": 0, "left_out": 0, "hot": 0, "repaired": 0}, "samples": []}','null');
INSERT INTO "verifications" VALUES('switched','items','-','-','{"copy": ["3a07d0590213263c", 0, 1798792560.122826], "failure": null, "at": 1798792566.5323737, "bookmark": "[\"598b1cd1-05be-11f2-8ab3-02fc00000001:1-149 [[\\\"598b1cd1-05be-11f2-8ab3-02fc00000001\\\", 149, 0], 1798792564276550, \\\"598b1cd1-05be-11f2-8ab3-02fc00000001\\\", \\\"binlog.000001\\\", 222674]\", \"43777/2027-01-01 08:36:00\", {\"items\": [\"43777/2027-01-01 08:36:00\", null, \"1080\"]}]", "rows": 2, "error": null, "keys_file": null, "exact_json": true, "counts": {"rows": 2, "missing": 0, "extra": 0, "changed": 0, "misplaced": 0, "left_out": 0, "hot": 0, "repaired": 0}, "samples": []}','null');
INSERT INTO "verifications" VALUES('tenant','items','-','-','{"copy": ["5a0e88db5f6ab50f", 0, 1798792560.104578], "failure": null, "at": 1798792566.69257, "bookmark": "[\"598b1cd1-05be-11f2-8ab3-02fc00000001:1-149 [[\\\"598b1cd1-05be-11f2-8ab3-02fc00000001\\\", 149, 0], 1798792564276550, \\\"598b1cd1-05be-11f2-8ab3-02fc00000001\\\", \\\"binlog.000001\\\", 222674]\", \"43777/2027-01-01 08:36:00\", {\"items\": [\"43777/2027-01-01 08:35:54\", \"2027-01-01 08:36:00.59,2027-01-01 08:36:00.62,2027-01-01 08:36:00.64\", \"1071\"]}]", "rows": 1, "error": null, "keys_file": null, "exact_json": true, "counts": {"rows": 1, "missing": 0, "extra": 0, "changed": 0, "misplaced": 0, "left_out": 0, "hot": 0, "repaired": 0}, "samples": []}','null');
CREATE TABLE workflows (
	workflow TEXT NOT NULL, 
	started BOOLEAN, 
	discovered_at DOUBLE, 
	revision INTEGER DEFAULT '0' NOT NULL, 
	PRIMARY KEY (workflow)
);
INSERT INTO "workflows" VALUES('move',1,1.79879257575444126133e+09,775811159);
INSERT INTO "workflows" VALUES('local',1,1.79879256318837046618e+09,905373073);
INSERT INTO "workflows" VALUES('switched',1,1.79879256822585105891e+09,1027593212);
INSERT INTO "workflows" VALUES('tenant',1,1.79879257121853804593e+09,656624343);
INSERT INTO "workflows" VALUES('export',1,1.79879256350198388093e+09,645463812);
INSERT INTO "workflows" VALUES('shaped',1,1.79879256358429265023e+09,604767359);
COMMIT;
