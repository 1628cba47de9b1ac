-- The marts mustn't lose a sale.
select 1
from {{ ref('by_channel') }}
having sum(counter + web) <> (select sum(quantity) from {{ ref('stg_sales') }})
