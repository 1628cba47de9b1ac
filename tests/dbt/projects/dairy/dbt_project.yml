name: dairy
profile: dairy
models:
  dairy:
    +materialized: external
