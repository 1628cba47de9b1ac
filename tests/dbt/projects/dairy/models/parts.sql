{{ config(options={'PARTITION_BY': 'farm', 'codec': 'zstd', 'overwrite': true}) }}
select day, litres, farm from {{ ref('milk') }}
