{% macro colour() %}{{ return(adapter.dispatch('colour', 'tools')()) }}{% endmacro %}
{% macro duckdb__colour() %}'tools colour'{% endmacro %}

{% macro size() %}{{ return(adapter.dispatch('size', 'tools')()) }}{% endmacro %}
{% macro default__size() %}'tools size'{% endmacro %}

{% macro shape() %}{{ return(adapter.dispatch('shape', macro_namespace='tools')()) }}{% endmacro %}
{% macro default__shape() %}'default shape'{% endmacro %}
{% macro duckdb__shape() %}'duckdb shape'{% endmacro %}

{% macro _private() %}'private'{% endmacro %}
{% macro reads_var() %}{{ var('unit', 'no unit') }}{% endmacro %}
