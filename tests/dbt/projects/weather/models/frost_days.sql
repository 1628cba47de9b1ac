select station, count(*) filter (frost) as days, any_value(high) as high
from {{ ref('history') }}
join {{ ref('extremes') }} using (station)
group by station
