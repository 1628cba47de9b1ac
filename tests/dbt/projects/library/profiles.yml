library:
  target: "{{ env_var('BAKERY_REGION') }}"
  outputs:
    south: {type: duckdb, path: other.duckdb}
    north:
      type: duckdb
      path: books.duckdb
      schema: library
      config_options: {autoinstall_known_extensions: false}
