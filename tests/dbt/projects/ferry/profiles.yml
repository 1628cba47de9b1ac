ferry:
  target: local
  outputs:
    local:
      type: duckdb
      path: crossings.duckdb
      schema: ferry
      settings: {TimeZone: Asia/Tokyo, default_null_order: nulls_first, threads: 1}
