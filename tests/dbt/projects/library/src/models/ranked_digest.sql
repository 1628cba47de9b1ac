select md5(string_agg(id::varchar)) as digest
from (select id from {{ ref('ranked_copy') }} limit 1000 offset 200000)
