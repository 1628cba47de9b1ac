select
    id,
    {% for part in ['day', 'week', 'month', 'quarter', 'hour'] %}
    {{ dbt.dateadd(part, 'quantity - 3', 'sold_at') }} as plus_{{ part }},
    {{ datediff('sold_at', "timestamp '2026-01-20'", part) }} as until_{{ part }},
    {{ dbt.date_trunc(part, 'sold_at') }} as start_of_{{ part }},
    {% endfor %}
    {{ dbt.last_day('sold_at', 'month') }} as month_end,
    {{ dbt.last_day('sold_at', 'quarter') }} as quarter_end,
    {{ dbt.hash(dbt.concat(['id', dbt.string_literal('-'), 'code'])) }} as key,
    {{ dbt.safe_cast('channel', api.Column.translate_type('integer')) }} as not_a_number,
    {{ dbt.cast('quantity', dbt.type_numeric()) }} as exact,
    discount::{{ dbt.type_float() }} as rough,
    {{ dbt.split_part('origin', "'/'", 2) }} as region,
    {{ dbt.right('code', 2) }} || {{ dbt.replace('channel', "'e'", "'E'") }} as label,
    {{ dbt.position("'n'", 'channel') }} + {{ dbt.length('channel') }} as sizes,
    {{ dbt.cast_bool_to_text('quantity > 2') }} as is_large,
    {{ dbt.array_append(dbt.array_concat(dbt.array_construct([1, 2]), dbt.array_construct([])), 'id') }} as list,
    '{{ dbt.escape_single_quotes("it's") }}' as {{ adapter.quote('quoted name') }},
    {{ dbt.string_literal(ref('products')) }} || {{ dbt.string_literal(ref('stg_sales').render()) }} as relations,
    {{ dbt.date(2026, 2, 3) }} as fixed_day,
    {{ dbt.current_timestamp() }} is not null as has_clock,
    (select {{ dbt.listagg('code', "'+'", 'order by code desc', 2) }} from {{ ref('products') }}) as codes,
    (select {{ dbt.bool_or('vegan') }} from {{ ref('products') }}) as any_vegan,
    (select sum(generated_number) from ({{ dbt.generate_series(4) }})) as ten,
    '{{ modules.datetime.date(2026, 1, 31) + modules.datetime.timedelta(days=1) }}' as from_python,
    '{{ fromjson(tojson({"a": [1]}))["a"][0] }}{{ local_md5("x")[:4] }}{{ model.name }}' as from_helpers
from {{ ref('stg_sales') }}
