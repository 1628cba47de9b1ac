bakery:
  target: "{{ env_var('BAKERY_TARGET', 'dev') }}"
  outputs:
    dev:
      type: duckdb
      path: ovens.duckdb
      schema: bakery
      threads: 2
      settings: {memory_limit: 1GB}
    prod:
      type: duckdb
      path: "{{ env_var('DBT_ENV_SECRET_PATH') }}"
