name: cafe
profile: cafe

models:
  cafe:
    +materialized: table
