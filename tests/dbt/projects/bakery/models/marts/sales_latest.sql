{{ config(materialized='incremental', unique_key='id') }}

with priced as (select * from {{ ref('priced') }})

select id, name, quantity, gross, updated_at from priced
{{ newer_than_stored('updated_at') }}
