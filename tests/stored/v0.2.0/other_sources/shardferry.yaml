state: sqlite:///control_store.db
dagster: {url: null}
keyspaces:
  relational: {url: "postgresql://postgres@127.0.0.1:${POSTGRES_PORT}/stored"}
  documents: {url: "mongodb://127.0.0.1:${MONGO_PORT}/stored"}
  files: {lake: lake}
workflows:
  postgres: {source: relational, target: files}
  mongodb: {source: documents, target: files}
