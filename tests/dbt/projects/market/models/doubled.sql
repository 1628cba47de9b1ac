{{ config(materialized='view') }}
select day {% for column in adapter.get_columns_in_relation(ref('by_fruit')) if column.is_integer() %}, 2 * {{ column.quoted }} as {{ column.name }} {% endfor %}
from {{ ref('by_fruit') }}
