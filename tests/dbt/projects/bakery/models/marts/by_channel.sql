select
    code,
    name,
    {%- for channel in channels() %}
    sum(case when channel = '{{ channel }}' then quantity else 0 end)::{{ dbt.type_int() }} as {{ channel }}
    {{- ',' if not loop.last }}
    {%- endfor %}
from {{ ref('priced') }}
group by 1, 2
