select * from {{ source('landing', 'calls') }}
