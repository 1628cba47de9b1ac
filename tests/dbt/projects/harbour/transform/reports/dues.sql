select flag, berth, sum(tonnes) as tonnes, sum(tonnes * fee) as due
from {{ ref('calls') }}
join {{ ref('berths') }} using (berth)
left join {{ source('registry', 'ships') }} using (ship)
group by all
