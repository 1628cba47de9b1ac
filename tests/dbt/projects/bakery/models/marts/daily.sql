{{ config(materialized='incremental', incremental_strategy='delete+insert', unique_key='day') }}

select sold_at::date as day, code, sum(quantity) as quantity
from {{ ref('stg_sales') }}
{% if is_incremental() %} where sold_at::date >= (select max(day) from {{ this }}) {% endif %}
group by all
