{{ dbt.date_spine('week', "date '2026-01-01'", "date '2026-03-01'") }}
