select
    {{ tools.colour() }} as colour,
    {{ tools.size() }} as size,
    {{ tools.shape() }} as shape,
    {{ tools._private() }} as private,
    {{ tools['shape']() }} as by_item,
    {{ market.label() }} as by_own_name,
    {{ label() }} as bare,
    {{ adapter.dispatch('unscoped')() }} as unscoped,
    {{ dbt.length("'four'") }} as built_in,
    '{{ var("greeting") }} {{ var("fee", "no fee") }} {{ tools.reads_var() }}' as variables
