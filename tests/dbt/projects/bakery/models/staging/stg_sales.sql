select *, '{{ target.name }}/{{ env_var("BAKERY_REGION") }}/{{ this.identifier }}' as origin
from {{ ref('bakery', 'sales') }}
