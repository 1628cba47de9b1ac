weather:
  target: dev
  outputs:
    dev: {type: duckdb, path: stations.duckdb, schema: weather}
