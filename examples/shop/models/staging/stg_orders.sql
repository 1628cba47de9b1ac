select order_id, customer_id, store_id, lower(status) as status, ordered_at, updated_at
from {{ ref("raw_orders") }}
