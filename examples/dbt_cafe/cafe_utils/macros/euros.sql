{% macro euros(cents) %}({{ cents }} / 100)::decimal(9, 2){% endmacro %}
