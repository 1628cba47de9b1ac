-- @model:
--   description: What each customer has bought so far.
--   refresh_mode: incremental  # Without this, a table over so few rows would be rebuilt.
--   tests: {customer_id: [not_null, unique]}

select
    customer_id,
    min(ordered_at)::date as first_order,
    count(*) as orders,
    sum(revenue) as revenue,
    count(*) >= {{ var("regular_orders") }} as is_regular
from {{ ref("orders") }}
where is_sale
group by customer_id
