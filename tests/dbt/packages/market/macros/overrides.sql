{% macro default__colour() %}'root colour'{% endmacro %}
{% macro label() %}'root label'{% endmacro %}
{% macro only_in_root() %}'from the root'{% endmacro %}
{% macro default__unscoped() %}'root default'{% endmacro %}
