select drink, {{ cafe_utils.euros('sum(cups * cents)') }} as euros
from {{ source('raw', 'orders') }}
join {{ ref('menu') }} using (drink)
group by drink
