name: bakery
version: "1.0.0"
config-version: 2
profile: bakery
seed-paths: [data]

vars:
  channels: [counter, web]
  bakery:
    vat: 0.07

models:
  +persist_docs: {relation: true}
  bakery:
    materialized: table
    staging:
      +materialized: view
      +schema: staging
    steps:
      materialized: ephemeral
    marts:
      +schema: marts
      +tags: [reporting]
      legacy:
        +enabled: "{{ (target.name == 'prod') | as_bool }}"

seeds:
  bakery:
    +schema: raw
    sales:
      +column_types: {code: varchar}
    products:
      +column_types: {code: varchar, price: "decimal(6, 2)"}

data_tests:
  bakery:
    +store_failures: false
