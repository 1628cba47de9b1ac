-- depends_on: {{ ref('pitches') }}
select
    {{ label() }} as bare,
    {{ only_in_root() }} as inherited,
    {{ adapter.dispatch('unscoped')() }} as unscoped,
    '{{ var("greeting", "not seen") }} {{ project_name }} {{ model.unique_id }}' as context,
    (from {{ ref('owners') }}) as owner,
    (from {{ ref('retired') }}) as state,
    (select count(*) from {{ source('ledger', 'entries') }}) as entries
