-- @model:
--   description: Revenue for each category, without returns.
--   materialized: table
--   tests: {category: [not_null, unique]}

select category, count(*) as orders, sum(amount) as revenue
from {{ ref("stg_orders") }}
where status <> 'returned'
group by category
