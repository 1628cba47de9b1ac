{# A table of what a template has found out, as text. #}
{% macro as_table(facts) %}
  from (values {% for fact in facts %} ({{ loop.index }}, '{{ fact | string | replace("'", "''") }}'), {% endfor %}) t(n, fact)
{% endmacro %}

{% macro distinct_values(relation, column) %}
  {% call statement('found', fetch_result=true) %} select distinct {{ column }} from {{ relation }} order by 1 {% endcall %}
  {{ return(load_result('found')['data'] | map(attribute=0) | list if execute else []) }}
{% endmacro %}

{% test weighs(model, kilos) %}
  {{ config(fail_calc='coalesce(sum(difference), 0)') }}
  select {{ kilos }} - sum(kilos) as difference from {{ model }} where fruit = 'pear'
{% endtest %}
