-- @model:
--   description: Sales for each store and week.
--   tags: [report]

{{ config(export=var("workbook", none)) }}

select
    calendar.week,
    stores.store,
    stores.channel,
    count(orders.order_id) as orders,
    coalesce(sum(orders.revenue), 0) as revenue
from {{ ref("calendar") }} as calendar
cross join {{ ref("stg_stores") }} as stores
left join {{ ref("orders") }} as orders
    on orders.is_sale and orders.store_id = stores.store_id and date_trunc('week', orders.ordered_at) = calendar.week
group by all
order by calendar.week, stores.store
