select
    sku,
    name as product,
    category,
    {{ money("price_cents") }} as price,
    {{ money("cost_cents") }} as cost
from {{ ref("raw_products") }}
