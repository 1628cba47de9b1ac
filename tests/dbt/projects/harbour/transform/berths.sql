select berth, size.depth, size, cranes, fee
from {{ source('landing', 'berths') }}
join read_csv('landing/fees.csv', delim = ';') using (berth)
