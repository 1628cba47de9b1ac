select id from {{ ref('ranked') }}
