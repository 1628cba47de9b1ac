cafe:
  target: dev
  outputs:
    dev: {type: duckdb, path: dev.duckdb, schema: cafe}
