# For the webserver and the daemon. The server is `dagster code-server start`, which the sensor can have reloaded.
load_from:
  - grpc_server:
      location_name: shardferry
      host: {env: DAGSTER_CODE_HOST}
      port: {env: DAGSTER_CODE_PORT}
