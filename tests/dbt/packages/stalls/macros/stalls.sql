{% macro label() %}'stalls label'{% endmacro %}
{% macro duckdb__unscoped() %}'stalls duckdb'{% endmacro %}

{% macro generate_alias_name(custom, node) %}{{ custom or node.package_name ~ '_' ~ node.name }}{% endmacro %}
