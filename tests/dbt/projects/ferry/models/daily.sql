{{ config(
    materialized='incremental',
    pre_hook=[
        "{% if is_incremental() %} delete from {{ this }} where day >= '2024-01-02' {% endif %}",
        before_begin("{{ trail('model, first') }}"),
    ],
    post_hook="{{ trail('model, most: ' ~ (run_query('select max(takings) from ' ~ this)[0][0] if execute)) }}",
) }}
{% call set_sql_header(config) %} create or replace temp macro day_of(t) as t::timestamptz::date; {% endcall %}

select day_of(left_at || '+00') as day, sum(fare(riders))::bigint as takings, first(riders order by riders) as fewest
from {{ ref('sailings') }}
{% if is_incremental() %} where day_of(left_at || '+00') >= '2024-01-02' {% endif %}
group by all
