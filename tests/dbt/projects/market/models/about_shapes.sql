{% set facts, typed, sales = [], ref('typed'), ref('sales') %}
{% for c in adapter.get_columns_in_relation(typed) %}
  {% do facts.append([c.name, c.dtype, c.data_type, c.is_string(), c.is_number(), c.is_numeric(), c.is_float(), c.literal(1)]) %}
{% endfor %}
{% if execute %}
  {% do facts.extend([typed is mapping, typed.get('metadata').type, load_relation(typed).is_view, load_relation(sales).type]) %}
  {% do facts.append(adapter.get_relation(this.database, this.schema, 'sales').identifier) %}
  {% do facts.append(adapter.get_missing_columns(sales, typed) | map(attribute='column') | join) %}
  {% do facts.extend([typed.incorporate(path={'identifier': 'x'}).name, typed.include(database=false), typed.without_identifier().schema]) %}
  {% do facts.extend([api.Column.from_description('a', 'numeric(9,2)').data_type, api.Column.create('a', 'string').string_size()]) %}
{% endif %}
{{ as_table(facts or [0]) }}
