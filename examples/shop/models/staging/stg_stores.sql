select store_id, name as store, channel
from {{ ref("raw_stores") }}
