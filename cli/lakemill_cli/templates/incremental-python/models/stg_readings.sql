-- @model:
--   description: The readings of finished loads. Mark load 3 as finished in seeds/raw_loads.csv, and build again.

select *
from {{ ref("raw_readings") }}
where load_id in (select load_id from {{ ref("raw_loads") }} where status = 'finished')
