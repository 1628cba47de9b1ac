default:
  target: local
  outputs:
    local:
      type: duckdb
      path: port.duckdb
      schema: harbour
      attach:
        - {path: registry.duckdb, read_only: true}
