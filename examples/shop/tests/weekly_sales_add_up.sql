-- The weekly report must hold every sale once.
select reported, sold
from (select sum(revenue) as reported from {{ ref("weekly_sales") }}),
     (select sum(revenue) as sold from {{ ref("orders") }} where is_sale)
where reported is distinct from sold
