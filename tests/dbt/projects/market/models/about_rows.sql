{% set facts, result = [], run_query('select *, 2 as i from ' ~ ref('typed')) %}
{% if execute %}
  {% do facts.extend([result.column_names, result.rows[0].values(), result.rows[0].dict().d, result.rows[0]['ts'].year]) %}
  {% do facts.extend([result.columns['f'].values(), result | length, result.columns[0].name, result.select(['s']).rows[0][0]]) %}
  {% do facts.extend([run_query('select 1 as x where false').columns[0].values(), get_columns_in_query('select 1 as a, 2 as b')]) %}
  {% do facts.append(dbt.get_intervals_between("date '2024-01-01'", "date '2024-03-01'", 'day')) %}
  {% do facts.append(get_column_schema_from_query('select st from ' ~ ref('typed')) | map(attribute='name') | list) %}
  {% set listing = "select table_name from information_schema.tables where table_catalog = '" %}
  {% do facts.append(run_query(listing ~ this.database ~ "' and table_schema = 'market' and table_name = 'typed'").columns[0].values()) %}
{% endif %}
{{ as_table(facts or [0]) }}
