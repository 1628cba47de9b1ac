-- @model:
--   description: Revenue and margin for each category of product.
--   tags: [report]
--   tests: {category: [not_null, unique]}

select
    lines.category,
    sum(lines.quantity) as items,
    sum(lines.revenue) as revenue,
    round(100 * sum(lines.margin) / sum(lines.revenue), 1) as margin_percent
from {{ ref("stg_order_lines") }} as lines
join {{ ref("orders") }} as orders using (order_id)
where orders.is_sale
group by lines.category
