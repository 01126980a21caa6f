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
