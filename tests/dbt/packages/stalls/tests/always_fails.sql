select * from {{ ref('rent') }}
