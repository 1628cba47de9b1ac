select day {% for fruit in distinct_values(ref('sales'), 'fruit') %}, sum(kilos) filter (fruit = '{{ fruit }}') as {{ fruit }} {% endfor %}
from {{ ref('sales') }} group by day
