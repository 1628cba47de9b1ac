select * from {{ ref('rent') }} where rent < {{ var('fee') }}
