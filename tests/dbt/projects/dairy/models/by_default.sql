select farm, day, litres::bigint as litres, remark from {{ ref('milk') }} order by all
