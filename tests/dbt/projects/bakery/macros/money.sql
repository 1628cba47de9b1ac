{# Text outside a block is ignored, and so is a macro that nobody calls. #}
Don't mind this line.

{% macro with_vat(amount, places=2) -%}
    {{ return(adapter.dispatch('with_vat', 'bakery')(amount, places)) }}
{%- endmacro %}

{% macro default__with_vat(amount, places) %}-1{% endmacro %}

{% macro duckdb__with_vat(amount, places) -%}
    round({{ amount }} * {{ 1 + var('vat') }}, {{ places }})
{%- endmacro %}

{% macro channels() %}
    {% set found = [] %}
    {% for channel in var('channels') if channel != 'phone' %}
        {% do found.append(channel | lower) %}
    {% endfor %}
    {{ log('channels: ' ~ found, info=false) }}
    {{ return(found) }}
{% endmacro %}

{% macro newer_than_stored(column) %}
    {% if is_incremental() %}
        where {{ column }} > (select max({{ column }}) from {{ this }})
    {% endif %}
{% endmacro %}

{% macro grant_all() %}
    {% do run_query('grant select on all tables to readers') %}
{% endmacro %}
