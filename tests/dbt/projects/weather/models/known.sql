{{ config(materialized='view') }}
select * from {{ ref('readings') }} where celsius is not null
