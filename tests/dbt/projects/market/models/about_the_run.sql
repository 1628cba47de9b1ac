-- depends_on: {{ ref('doubled') }}
{% set facts = [flags.FULL_REFRESH, flags.WHICH, should_full_refresh(), should_store_failures(), invocation_id | length] %}
{% do facts.extend([run_started_at.tzinfo, run_started_at.year == modules.datetime.date.today().year]) %}
{% do facts.append(modules.pytz.timezone('Europe/Oslo').localize(modules.datetime.datetime(2024, 7, 1))) %}
{% do facts.extend([dates_in_range('20240228', '20240301'), get_powers_of_two(9), render('{{ 1 + 1 }}')]) %}
{% do facts.append(diff_of_two_dicts({'K': ['a', 'B'], 'm': []}, {'k': ['b']})) %}
{% if execute %}
  {% do facts.extend([adapter.get_relation(this.database, this.schema, 'nothing'), 'model.market.typed' in selected_resources]) %}
  {% do facts.extend([model.depends_on.nodes, model.columns.fact.description, model.columns.fact.config.meta, model.unique_id]) %}
  {% for node in graph.nodes.values() | rejectattr('resource_type', 'eq', 'test') | sort(attribute='name') %}
    {% do facts.append([node.unique_id, node.config.materialized, node.schema, node.alias, node.fqn, node.tags, node.depends_on.get('nodes', []) | sort]) %}
  {% endfor %}
  {% do facts.append(graph.nodes.values() | selectattr('test_metadata') | map(attribute='attached_node') | list) %}
{% endif %}
{{ as_table(facts) }}
