select * from {{ ref('branches') }}
