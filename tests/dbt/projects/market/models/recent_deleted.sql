{{ config(materialized='incremental', unique_key='id', incremental_strategy='delete+insert', incremental_predicates=["day > '2024-03-02'"]) }}
from {{ ref('sales') }}
