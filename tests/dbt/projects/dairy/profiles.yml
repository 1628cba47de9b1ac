dairy:
  target: dev
  outputs:
    dev:
      type: duckdb
      path: churns.duckdb
      schema: dairy
      external_root: out
