-- @model:
--   description: Each price that a product has had, and when it held.
--   materialized: snapshot
--   schema_name: marts
--   unique_key: sku
--   strategy: check
--   check_cols: [price]

select sku, product, price from {{ ref("stg_products") }}
