-- @model:
--   description: One row for each order, with its amount.
--   tests:
--     order_id: [not_null, unique]
--     status: [{accepted_values: {values: [placed, shipped, returned]}}]

select
    orders.order_id,
    orders.ordered_on,
    orders.status,
    products.category,
    orders.quantity * products.price::decimal(10, 2) as amount
from {{ ref("raw_orders") }} as orders
left join {{ ref("raw_products") }} as products using (product_id)
