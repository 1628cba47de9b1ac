-- @model:
--   description: One row for each order, with its totals. A build takes only the orders updated since the last.
--   materialized: incremental
--   unique_key: [order_id]
--   watermark: updated_at
--   lookback: 6 hours
--   tests:
--     order_id: [not_null, unique]
--     revenue: [not_null]

with totals as (
    select order_id, sum(quantity) as items, sum(revenue) as revenue, sum(margin) as margin
    from {{ ref("stg_order_lines") }}
    group by order_id
)

select
    orders.*,
    orders.status in ('placed', 'delivered') as is_sale,
    totals.items,
    totals.revenue,
    totals.margin
from {{ ref("stg_orders") }} as orders
left join totals using (order_id)
