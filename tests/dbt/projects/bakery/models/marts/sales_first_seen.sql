{{
    config(
        materialized='incremental',
        incremental_strategy='merge',
        unique_key=['id', 'code'],
        merge_exclude_columns=['first_quantity'],
        on_schema_change='ignore',
    )
}}

select id, code, quantity, quantity as first_quantity from {{ ref('stg_sales') }}
