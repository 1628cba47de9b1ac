-- depends_on: {{ ref('branches') }}
select count(*) as n from {{ source('library', 'sites') }}, {{ source('library', 'files') }}
