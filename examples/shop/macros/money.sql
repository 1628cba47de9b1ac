{% macro money(cents) -%}
    ({{ cents }} * 0.01)::decimal(12, 2)
{%- endmacro %}
