-- {{ config(materialized='incremental', schema='audit') }}
select id, quantity, updated_at from {{ target.database }}.{{ ref('stg_sales').schema }}.stg_sales
{{ newer_than_stored('updated_at') }}
