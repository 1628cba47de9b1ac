market:
  target: dev
  outputs:
    dev: {type: duckdb, path: square.duckdb, schema: market}
