select * from {{ ref('draft') }}
