{{ config(location='out/{{ this.name }}.txt', format='csv', delimiter='|', options={'null': "'NA'"}) }}
select farm, day, litres::bigint as litres, remark from {{ ref('milk') }} order by all
