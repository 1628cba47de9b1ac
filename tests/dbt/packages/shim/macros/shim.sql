{% macro default__size() %}'shim size'{% endmacro %}
{% macro default__length(expression) %}100 + length({{ expression }}){% endmacro %}
