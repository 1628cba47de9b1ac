{{ config(materialized='table', alias='rent') }}
select id, metres * {{ var('rate') }} + {{ var('fee') }} + {{ var('floor') }} as rent from {{ ref('pitches') }}
