{{ config(partition_by='floors', tags='rare', meta={'desk': 'front'}, grants={}, bins={3: 'c'}) }}
{% set floors = var('floors') %}
select
    '{{ floors.get(1) }} {{ floors.get("1") }} {{ floors[2.5] }} {{ floors[false] }}' as floors,
    {% if execute %}
    '{{ config.get("partition_by") }} {{ config.get("bins")[3] }} {{ config.get("sort") | join }}' as passed_over,
    '{{ config.get("unique_key", "id") }} {{ config.get("on_schema_change") }} {{ config.get("no", "x") }}' as unset,
    '{{ config.get("tags") | join(" ") }}' as tags,
    '{{ config.meta_get("shelf") }} {{ config.get("meta").room }}' as meta,
    '{{ model.fqn | join(".") }} {{ model.path }}' as place
    {% endif %}
