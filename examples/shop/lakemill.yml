name: shop
default_schema: raw

vars:
  # A customer with this many orders is a regular.
  regular_orders: 5

models:
  shop:
    staging:
      +schema_name: staging
    marts:
      +schema_name: marts
      +materialized: table
