select * from {{ ref('stg_sales') }} limit {{ var('rows', 5) }}
