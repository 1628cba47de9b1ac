-- depends_on: {{ ref('products') }}
select *, launched + shelf_days as first_expiry, shelf_days // 2 as half_life
from {{ source('till', 'catalogue') }}
