{{ config(materialized='incremental', unique_key='id', incremental_strategy='merge', merge_update_columns=['kilos'],
  incremental_predicates=["DBT_INTERNAL_DEST.day >= (select max(day) from " ~ this ~ ")"]) }}
select *, sum(kilos) over () as total from {{ ref('sales') }}
