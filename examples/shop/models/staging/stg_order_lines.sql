select
    lines.order_id,
    lines.line,
    lines.sku,
    products.category,
    lines.quantity,
    lines.quantity * products.price as revenue,
    lines.quantity * (products.price - products.cost) as margin
from {{ ref("raw_order_lines") }} as lines
left join {{ ref("stg_products") }} as products using (sku)
