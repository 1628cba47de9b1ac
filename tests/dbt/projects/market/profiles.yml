market:
  target: dev
  outputs:
    dev:
      type: duckdb
      path: stalls.duckdb
      schema: market
      config_options: {autoinstall_known_extensions: false}
