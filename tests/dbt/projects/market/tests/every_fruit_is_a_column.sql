select 1 where false {% for fruit in distinct_values(ref('sales'), 'fruit') %}
union all select 1 from {{ ref('by_fruit') }} having count({{ fruit }}) = 0 {% endfor %}
-- depends_on: {{ ref('by_fruit') }} {{ ref('sales') }}
