{{ config(materialized='view') }}
select 1 as i, 1.50::decimal(5, 2) as d, 0.1::double as f, '007' as s, '' as e, null::text as z, true as b,
  date '2024-02-29' as dt, timestamp '2024-02-29 10:30:00' as ts, [1, 2] as l, {'a': 1, 'b': {'c': 'x'} } as st
