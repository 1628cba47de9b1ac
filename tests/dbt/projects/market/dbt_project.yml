name: market
profile: market
models:
  market:
    +materialized: table
