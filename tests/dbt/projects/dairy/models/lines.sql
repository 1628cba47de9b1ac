{{ config(format='json') }}
select farm, litres::bigint as litres from {{ ref('by_default') }} order by all
