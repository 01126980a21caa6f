state: sqlite:///control_store.db
dagster: {url: null}
keyspaces:
  old:
    url: mysql://root@127.0.0.1:${PORT}/stored_old
  new:
    shards:
      "-80": mysql://root@127.0.0.1:${PORT}/stored_low
      "80-": mysql://root@127.0.0.1:${PORT}/stored_high
    sharding:
      "*": {vindex: hash, column: id}
  files:
    lake: lake
  file: {url: "sqlite:///file.db"}
  copy: {url: "sqlite:///copy.db"}
  before: {url: "mysql://root@127.0.0.1:${PORT}/stored_before"}
  after: {url: "mysql://root@127.0.0.1:${PORT}/stored_after"}
  pod1:
    url: mysql://root@127.0.0.1:${PORT}/stored_pod1
    sharding:
      "*": {vindex: identity, column: tenant}
  pod2: {url: "mysql://root@127.0.0.1:${PORT}/stored_pod2"}
workflows:
  local: {source: file, target: copy, mode: snapshot}
  move:
    source: old
    target: new
    tables: [orders, events]
    row_filters:
      orders: total > 0
  export:
    source: old
    target: files
    tables: [orders]
  shaped:
    source: old
    target: files
    tables: ["users_*"]
    rename: {"users_*": users}
    computed_columns:
      "users_*": {email: "SHA2(email, 256)"}
    lake_deletion_vectors: true
    lake_keep_deleted: true
    lake_synced_at: true
  switched: {source: before, target: after}
  tenant: {source: pod1, target: pod2, tenants: [7]}
