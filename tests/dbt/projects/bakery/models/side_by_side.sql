select * from {{ ref('stg_sales') }} as sales join {{ ref('stg_products') }} as products on sales.code = products.code
