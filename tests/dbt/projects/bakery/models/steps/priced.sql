with sales as (select * from {{ ref('stg_sales') }})

select sales.*, name, {{ bakery.with_vat('price * quantity * (1 - coalesce(discount, 0))') }} as gross
from sales
join {{ ref('stg_products') }} using (code)
