{% macro define_fares() %}
  {% do run_query("create or replace macro fare(riders, price := 3) as riders * price") %}
  create or replace macro doubled(riders) as fare(riders, price := 6);
{% endmacro %}

{% macro trail(what) %}
  insert into ferry.trail select count(*), '{{ what }}' from ferry.trail
{% endmacro %}

{% macro note_outcomes(results) %}
  {% if execute %}
    create or replace table ferry.outcomes as from (values
    {% for result in results %}
      ('{{ result.node.name }}', '{{ result.node.resource_type }}', '{{ result.status }}', '{{ schemas | join }}'){{ ',' if not loop.last }}
    {% endfor %}
    ) as t(name, kind, status, schemas)
  {% endif %}
{% endmacro %}
